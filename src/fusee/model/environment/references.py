"""`${NAME}` in an address or in an env file's value, and `${NAME:-default}`."""

import re
from collections.abc import Mapping

from fusee.errors import UsageError

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w{0,200}+)(?::-([^}]{0,4000}+))?\}", re.ASCII)
_LOGIN = re.compile(r"[^/]*://([^/]*)@")


def has_any(text: str) -> bool:
    return "${" in text


def names_in(text: str) -> list[str]:
    return [found[1] for found in _REFERENCE.finditer(text)]


def is_only_one(text: str) -> bool:
    """Whether the text is a name and no more, and so is safe to show."""
    return bool((found := _REFERENCE.fullmatch(text)) and found[2] is None)


def check(text: str, what: str) -> None:
    if has_any(_REFERENCE.sub("", text)):
        raise UsageError(f"{what} has a '${{' that begins no variable; write one as ${{NAME}}.")


def expand(text: str, variables: Mapping[str, str], what: str) -> str:
    """In a URL's user and password a value is percent-encoded, so it may hold any character."""
    from urllib.parse import quote

    check(text, what)
    login = _LOGIN.match(text)

    def value_of(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        value = variables.get(name)
        if not value and default is not None:
            return str(default)
        if value is None:
            raise UsageError(
                f"{what} needs the variable {name}, which is not set. Set it in the environment "
                "or in env_file."
            )
        is_in_login = login and login.start(1) <= reference.start() < login.end(1)
        return quote(value, safe="", errors="surrogateescape") if is_in_login else value

    return _REFERENCE.sub(value_of, text)
