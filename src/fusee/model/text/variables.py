"""Tells which names look secret, and hides the values that a command's text gives to variables."""

import re
from functools import lru_cache

HIDDEN = "***"

# A name in lower case is mostly an argument, as in `dd if=disk`, unless it sounds like a secret.
_NAME = r"[A-Z_][A-Z0-9_]*|(?i:\w{0,40}?(?:pass|pwd|secret|token|key)\w{0,40})"
_ASSIGNED = re.compile(rf"""((?:^|[\s;&|('"])(?:{_NAME})=)(?:"[^"]*"|'[^']*'|[^\s;&|])+""")

# Each secret name has one of these in it, so most texts can be cleared with one quick search.
MAY_NAME_A_SECRET = re.compile("pass|pwd|secret|token|key|credential|authorization|cookie")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[a-zA-Z])(?=[0-9])|[^a-zA-Z0-9]+")
_SECRET_WORDS = re.compile(
    r"passw(?:or)?d|passphrase|secret(?!ar)|credential|token\b|\b(?:authorization|cookies?)\b"
    r"|\b(?:pass|pwd)\b|(?:api|access|auth|private|signing|encryption|license|master|ssh) ?keys?\b"
)


@lru_cache(maxsize=4096)
def looks_secret(name: str) -> bool:
    """The one test of an argument's or a variable's name, in any style: `api_key`, `apiKey`.

    A `key` alone is mostly a cache's or a file's, but a variable such as `STRIPE_KEY` is a secret.
    """
    if name in ("PWD", "OLDPWD"):  # A shell keeps its folders in these.
        return False
    if name.isupper() and name.endswith("_KEY"):
        return True
    return _SECRET_WORDS.search(_WORD_START.sub(" ", name).lower()) is not None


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
