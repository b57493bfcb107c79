"""What every request passes before any route sees it."""

from urllib.parse import parse_qsl

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fusee.model import limits
from fusee.web.html import rendering
from fusee.web.replies import Refusal, is_api, local_path, problem
from fusee.web.security import sign_ins
from fusee.web.security.access import Access, SignIn, host_name
from fusee.web.site import Admitted

_MAX_BODY = limits.PAYLOAD + 65_536  # It holds a job's arguments, and what goes around them.
_MAX_SIGN_IN_BODY = 4096
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        f"style-src 'self' '{rendering.SIGN_IN_STYLE_HASH}'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, inner: ASGIApp, access: Access) -> None:
        self._inner = inner
        self.access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._inner(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        try:
            answer = await self._check(request)
        except Refusal as refusal:
            answer = refused(request, refusal)
        except ClientDisconnect:
            return
        await (answer or self._inner)(scope, receive, send_with_headers)

    async def _check(self, request: Request) -> Response | None:
        """Answers by itself, or leaves the role and the body in the scope for the routes."""
        self._check_host(request)
        path = local_path(request)
        is_read = request.method in ("GET", "HEAD")
        if not is_read and _is_cross_site(request):
            raise Refusal(403, "This request came from another site, and may change nothing.")
        if is_read and path == "/healthz":
            request.scope["fusee"] = Admitted(role=None, body=b"")
            return None
        if not is_read and path == "/sign-in":
            form = dict(
                parse_qsl((await _body(request, _MAX_SIGN_IN_BODY)).decode(errors="replace"))
            )
            token, target = form.get("token", ""), f"/{form.get('to', '')}"
            return sign_ins.begin(self.access, request, token, target, form.get("name", ""))
        if is_read and "token" in request.query_params and not is_api(request):
            token, target = request.query_params["token"], sign_ins.path_without_token(request)
            return sign_ins.begin(self.access, request, token, target)
        role, sign_in = self._identify(request, is_read=is_read)
        request.scope["fusee"] = Admitted(role, await _body(request, _MAX_BODY), sign_in)
        return None

    def _check_host(self, request: Request) -> None:
        """A page of another site can reach a loopback port under its own name, through DNS."""
        header = request.headers.get("host", "")
        name = host_name(header)
        own, _ = request.scope.get("server") or ("", 0)
        # Behind another ASGI server, `own` may only echo the header; an address cannot be rebound.
        is_own_address = name == own and (":" in own or own.replace(".", "").isdecimal())
        if name not in self.access.hosts and not is_own_address:
            raise Refusal(
                400,
                f"This server does not answer to the name {header[:100]!r}. If that name is yours, "
                "give it with --allow-host, or in hosts= where the dashboard is mounted.",
            )

    def _identify(self, request: Request, *, is_read: bool) -> tuple[str, SignIn | None]:
        """The caller's role and, for a browser, its sign-in."""
        headers = request.headers
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":  # Any other scheme is a proxy's own.
            if role := self.access.role_of_token(token.strip()):
                return role, None
            raise Refusal(401, "That token is not right.")
        sign_in = self.access.sign_in_of(request.cookies.get(sign_ins.cookie_name(request), ""))
        if sign_in is None or (is_api(request) and not is_read):
            raise Refusal(401, "Send a token, as `Authorization: Bearer TOKEN`.")
        if not is_read and "origin" not in headers and "sec-fetch-site" not in headers:
            raise Refusal(403, "This request does not say which site it came from.")
        return sign_in.role, sign_in


def refused(request: Request, refusal: Refusal) -> Response:
    if refusal.status == 401 and not is_api(request) and request.method == "GET":
        return rendering.sign_in(request, sign_ins.path_without_token(request), None)
    return problem(refusal)


def _is_cross_site(request: Request) -> bool:
    headers = request.headers
    if site := headers.get("sec-fetch-site"):  # "same-site" includes this host's other ports.
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers["host"].lower()


async def _body(request: Request, limit: int) -> bytes:
    too_large = Refusal(
        413, f"The body is over {limit:,} bytes. Store the data elsewhere and pass its id or path."
    )
    length = request.headers.get("content-length", "")
    if length.isdecimal() and (len(length) > 12 or int(length) > limit):
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)
