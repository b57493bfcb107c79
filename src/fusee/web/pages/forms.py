"""Reads a form, and answers it. The script gets JSON; a browser without it is sent on."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from starlette.datastructures import ImmutableMultiDict
from starlette.responses import RedirectResponse, Response

from fusee.admin.listings import nodes
from fusee.errors import UsageError
from fusee.web.replies import as_json, wants_json
from fusee.web.site import Call

Form = ImmutableMultiDict[str, str]
WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_OWN_PATH = re.compile(r"https?://[^/]*(/(?![/\\]).*)")


def read(call: Call) -> Form:
    fields = parse_qsl(call.body.decode(errors="replace"), keep_blank_values=True)
    return ImmutableMultiDict([(name, text.replace("\r\n", "\n")) for name, text in fields])


def verb(form: Mapping[str, str], *choices: str) -> str:
    if (chosen := form.get("do", "")) not in choices:
        raise UsageError(f"do is {chosen[:50]!r}; give one of {', '.join(choices)}.")
    return chosen


def number(form: Form, name: str) -> int | None:
    text = form.get(name, "").strip()
    if text and not WHOLE_NUMBER.fullmatch(text):
        raise UsageError(f"{name} is {text[:50]!r}; give a whole number.")
    return int(text) if text else None


def parsed(text: str, what: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UsageError(f"{what} is not valid JSON: {error}.") from None


def json_or_text(text: str, what: str) -> Any:
    """A date or a name needs no quotes, but a slip in an object or a list is refused."""
    try:
        return parsed(text, what)
    except UsageError:
        if text.lstrip().startswith(("{", "[")):
            raise
        return text


def done(call: Call, message: str, go: str | None = None, **more: object) -> Response:
    """`go` is the page to show next. By default, the browser stays where it was."""
    if wants_json(call.request):
        idle = "" if nodes.alive(call.database) else " No node is alive to act on it."
        return as_json({"message": message + idle, "go": go, **more})
    if go is None:
        referer = _OWN_PATH.fullmatch(call.request.headers.get("referer", ""))
        go = referer[1] if referer else call.url("/")
    return RedirectResponse(go, 303)
