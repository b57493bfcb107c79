"""One table serves both the router and the OpenAPI description."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.responses import Response

from fusee.admin.listings.records import Record
from fusee.errors import UsageError
from fusee.model.calls import payload
from fusee.web.replies import as_json
from fusee.web.site import Call

T = TypeVar("T")
_MAX_PAGE_SIZE = 500
_DEFAULT_PAGE_SIZE = 100


class Operation(NamedTuple):
    method: str
    path: str
    handler: Callable[[Call], Response]
    summary: str = ""
    response: Any = None  # The type of its answer. `str` means plain text.
    body: Any = None  # The type of the request's body.
    query: Mapping[str, Any] = {}  # The JSON schema of each parameter.
    extra_role: str | None = None  # A role that may call it, besides admin and, for a GET, read.


def text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


PAGING = {
    "limit": {
        "type": "integer",
        "minimum": 1,
        "maximum": _MAX_PAGE_SIZE,
        "default": _DEFAULT_PAGE_SIZE,
    },
    "after": text('Where to go on. The `Link: <…>; rel="next"` header has the whole address.'),
}


def page_size(call: Call) -> int:
    return call.number("limit", default=_DEFAULT_PAGE_SIZE, low=1, high=_MAX_PAGE_SIZE)


def body_of(call: Call, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(call.body.decode("utf-8-sig") or "{}", type=shape)
    except payload.BAD_JSON as error:
        raise UsageError(
            f"The body does not fit: {str(error)[:300]}. /api/openapi.json describes it."
        ) from None


def paged(call: Call, path: str, records: list[Record], more: str | None) -> Response:
    if not more:
        return as_json(records)
    next_page = call.url(path, **call.query | {"after": more})
    return as_json(records, headers={"link": f'<{next_page}>; rel="next"'})
