"""Reads what it can of the settings of a TOML file that is broken."""

import re
import tomllib
from typing import Any, NamedTuple

from fusee.config.files import read_bytes
from fusee.config.toml.toml_file import MAX_BYTES, TomlFile
from fusee.errors import UsageError

_FIRST_TABLE = re.compile(r"(?m)^[ \t]*\[")
_NAMES_A_PLACE = re.compile(r"(?im)^[^\w\n]*(?:database|name|app)[^\w\n]*=")
_MOST_LINES = 1000


class Salvaged(NamedTuple):
    settings: dict[str, Any]
    variables: dict[str, str]
    is_complete: bool  # A setting that is not among these is not in the file.


def settings_of(path: str) -> Salvaged:
    """They stand above the first table, so a mistake further down does not touch them."""
    try:
        text = read_bytes(path, MAX_BYTES).decode("utf-8-sig", errors="replace")
    except UsageError:
        return Salvaged({}, {}, is_complete=False)
    top, *rest = _FIRST_TABLE.split(text, maxsplit=1)
    is_complete = _is_toml(top) and not any(map(_NAMES_A_PLACE.search, rest))
    if not _is_toml(top):
        top = "\n".join(filter(_is_toml, top.splitlines()[:_MOST_LINES]))
    file = TomlFile(top.encode(), path)
    is_complete &= not (file.found.problems or file.missing)
    return Salvaged(file.settings, file.found.variables, is_complete)


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
