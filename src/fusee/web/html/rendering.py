"""Fills the templates. Whatever a template prints is made plain text, with no password in it."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from fusee import __version__
from fusee.admin.listings import hosts
from fusee.web.html import wording
from fusee.web.replies import Refusal, prefix_of
from fusee.web.security.access import ADMIN

if TYPE_CHECKING:
    from fusee.web.site import Call

_TEMPLATES = Path(__file__).parents[1] / "templates"
# The stylesheet is not served without a token, so the sign-in page carries its own few rules.
_SIGN_IN_STYLE = " ".join((_TEMPLATES / "sign_in.css").read_text(encoding="utf-8").split())
_DIGEST = base64.b64encode(hashlib.sha256(_SIGN_IN_STYLE.encode()).digest()).decode()
SIGN_IN_STYLE_HASH = f"sha256-{_DIGEST}"


def _printed(value: object) -> object:
    if type(value) is str:
        return wording.plain(value)
    return "" if value is None else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_printed,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(wording.FILTERS)
    environment.globals["version"] = __version__
    return environment


def compile_all() -> None:
    """Compiles every template now, so that no visitor waits for that."""
    for name in _environment().list_templates(["html"]):
        _environment().get_template(name)


def _html(template: str, status: int, /, **values: Any) -> Response:
    return HTMLResponse(_environment().get_template(f"{template}.html").render(values), status)


def page(call: "Call", template: str, /, **values: Any) -> Response:
    database = call.database
    common = {
        "prefix": call.prefix,
        "url": call.url,
        "query": call.query,
        "writes": call.role == ADMIN,
        "database": database,
        "now": call.now,
        "fusee": call.site.command,
        "maintenance": hosts.in_maintenance(database),
    }
    return _html(template, 200, **common | values)


def refusal(request: Request, refused: Refusal) -> Response:
    values: dict[str, Any] = {
        "prefix": prefix_of(request),
        "database": None,
        "now": None,
        "maintenance": [],
        "refused": refused,
    }
    return _html("refusal", refused.status, **values)


def sign_in(request: Request, target: str, said: str | None) -> Response:
    values = {"prefix": prefix_of(request), "style": Markup(_SIGN_IN_STYLE), "said": said}
    response = _html("sign_in", 401, target=target, **values)
    response.headers["www-authenticate"] = "Bearer"
    return response
