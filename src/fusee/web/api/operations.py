"""One table serves both the router and the OpenAPI description."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.responses import Response

from fusee.admin.listings.records import Record
from fusee.errors import UsageError
from fusee.web.replies import as_json
from fusee.web.site import Call

T = TypeVar("T")
MOST = 500


class Operation(NamedTuple):
    method: str
    path: str
    answer: Callable[[Call], Response]
    summary: str = ""
    gives: Any = None  # the type of its answer; `str` is plain text
    takes: Any = None  # the type of its body
    query: Mapping[str, Any] = {}  # the JSON schema of each parameter
    also: str | None = None  # a role that may call it, besides admin and, for a GET, read


def text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


PAGING = {
    "limit": {"type": "integer", "minimum": 1, "maximum": MOST, "default": 100},
    "after": text('Where to go on. The `Link: <…>; rel="next"` header has the whole address.'),
}


def body_of(call: Call, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(call.body.decode("utf-8-sig") or "{}", type=shape)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise UsageError(
            f"The body does not fit: {str(error)[:300]}. /api/openapi.json describes it."
        ) from None


def paged(call: Call, path: str, records: list[Record], more: str | None) -> Response:
    following = call.url(path, **call.query | {"after": more or ""})
    return as_json(records, headers={"link": f'<{following}>; rel="next"'} if more else None)
