"""JSON answers, refusals, and where a request stands under the dashboard's prefix."""

from collections.abc import Mapping
from urllib.parse import quote

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from fusee.model.text.passwords import without_passwords


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def as_json(data: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    text = without_passwords(msgspec.json.encode(data).decode(errors="replace"))
    return Response(text + "\n", status, headers, "application/json")


def problem(refusal: Refusal) -> Response:
    headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}
    message = str(refusal).encode(errors="backslashreplace").decode()
    return as_json({"error": message}, refusal.status, headers.get(refusal.status))


def prefix_of(request: Request) -> str:
    return quote(request.scope.get("root_path", "").rstrip("/"))


def local_path(request: Request) -> str:
    path: str = request.scope["path"]
    root = request.scope.get("root_path", "").rstrip("/")
    if f"{path}/".startswith(f"{root}/"):
        return path.removeprefix(root) or "/"
    return path


def is_api(request: Request) -> bool:
    first_segment = local_path(request).partition("/")[2].partition("/")[0]
    return first_segment in ("api", "metrics", "healthz")


def wants_json(request: Request) -> bool:
    return is_api(request) or "application/json" in request.headers.get("accept", "")
