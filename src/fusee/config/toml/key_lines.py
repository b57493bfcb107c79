"""Finds the line of each table and key in a valid TOML text, which tomllib does not tell."""

import re
import tomllib
from functools import lru_cache

KeyPath = tuple[str, ...]

_STRING = r'''"""(?:[^\\]|\\.)*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:[^"\\]|\\.)*+"|'[^']*+\''''
_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|[\[\]{{}}=\n]", re.DOTALL)


def key_lines(text: str) -> dict[KeyPath, int]:
    """What an inline table holds is left out; it counts as on that table's line."""
    lines: dict[KeyPath, int] = {}
    table: KeyPath = ()
    line = 1
    start = 0  # Where the current key or table heading begins.
    depth = 0  # How many brackets and braces are open.
    in_value = False
    for token in _TOKEN.finditer(text):
        symbol = token[0]
        path: KeyPath = ()
        if symbol in ("[", "{"):
            depth += 1
        elif symbol in ("]", "}"):
            depth -= 1
        if symbol == "\n" and not depth:
            start = token.end()
            in_value = False
        elif symbol == "=" and not in_value:
            path = table + _parts(text[start : token.start()])
            in_value = True
        elif symbol == "]" and not in_value and not depth:
            path = table = _parts(text[start : token.end()].strip("[] \t"))
        for length in range(1, len(path) + 1):
            lines.setdefault(path[:length], line)
        line += symbol.count("\n")
    return lines


@lru_cache(maxsize=256)
def _parts(key: str) -> KeyPath:
    if re.fullmatch(r"[\w-]+", bare := key.strip()):
        return (bare,)
    # tomllib reads a quoted or dotted key, and gives one nested table for each part.
    parts = []
    inner = tomllib.loads(f"{key} = 0")
    while inner:
        [(part, inner)] = inner.items()
        parts.append(part)
    return tuple(parts)
