"""Signs a browser in and out."""

from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from fusee.model.text.cleaning import printable
from fusee.store import sign_outs
from fusee.timing.moments import DAY, SECOND
from fusee.web.html import rendering
from fusee.web.replies import Refusal, local_path, prefix_of
from fusee.web.security.access import ENQUEUE, SIGN_IN_SECONDS, Access, SignIn
from fusee.web.site import Call

_LONGEST_NAME = 60


def cookie_name(request: Request) -> str:
    """Two dashboards on two ports of one machine keep their sign-ins apart."""
    port = request.headers["host"].rpartition(":")[2]
    return f"fusee{port if port.isdecimal() else ''}"


def path_without_token(request: Request) -> str:
    query = request.query_params.multi_items()
    rest = urlencode([(name, value) for name, value in query if name != "token"])
    return quote(local_path(request)) + (f"?{rest}" if rest else "")


def begin(access: Access, request: Request, token: str, target: str, name: str = "") -> Response:
    role = access.role_of_token(token.strip())
    if role is None or role == ENQUEUE:
        message = "That token can only enqueue." if role else "That token is not right."
        return rendering.sign_in(request, target, message)
    prefix = prefix_of(request)
    # Leading slashes go, since `//host` would lead to another site.
    target = quote(target.lstrip("/"), safe="/?&=%+")
    response = RedirectResponse(f"{prefix}/{target}", 303)
    response.set_cookie(
        cookie_name(request),
        access.cookie_for(SignIn.new(role, printable(name.strip())[:_LONGEST_NAME])),
        max_age=SIGN_IN_SECONDS,
        path=prefix or "/",
        secure=_came_over_tls(request),
        httponly=True,
    )
    return response


def _came_over_tls(request: Request) -> bool:
    """Any proxy is believed, since a false claim only keeps the caller's own cookie from them."""
    first_hop = request.headers.get("x-forwarded-proto", "").partition(",")[0]
    return "https" in (request.scope["scheme"], first_hop.strip().lower())


def refuse_if_ended(call: Call) -> None:
    sign_in = call.sign_in
    if sign_in and call.database.read(lambda db: sign_outs.has(db, sign_in.id)):
        raise Refusal(401, "You have signed out. Sign in again.")


def end(call: Call) -> Response:
    if sign_in := call.sign_in:
        # The database's clock decides when the row goes, and it may be ahead of this one.
        expires = sign_in.expires * SECOND + DAY
        call.database.transact(lambda db: sign_outs.add(db, sign_in.id, expires))
    response = RedirectResponse(call.url("/"), 303)
    response.delete_cookie(cookie_name(call.request), call.prefix or "/")
    return response
