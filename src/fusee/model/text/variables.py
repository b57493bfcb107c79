"""Hides the values that a command's text gives to variables, since any may be a secret."""

import re

HIDDEN = "***"

# A name in lower case is mostly an argument, as in `dd if=disk`, unless it sounds like a secret.
_NAME = r"[A-Z_][A-Z0-9_]*|(?i:\w{0,40}?(?:pass|pwd|secret|token|key)\w{0,40})"
_ASSIGNED = re.compile(rf"""((?:^|[\s;&|('"])(?:{_NAME})=)(?:"[^"]*"|'[^']*'|[^\s;&|])+""")


def without_values(command: str | list[str]) -> str | list[str]:
    if isinstance(command, str):
        return _hide_in_text(command)
    return [_hide_in_argument(argument) for argument in command]


def _hide_in_text(text: str) -> str:
    return _ASSIGNED.sub(rf"\1{HIDDEN}", text)


def _hide_in_argument(argument: str) -> str:
    """No shell splits an argument, so an assignment's value reaches to its end."""
    if _ASSIGNED.match(argument):
        name = argument.partition("=")[0]
        return f"{name}={HIDDEN}"
    return _hide_in_text(argument)
