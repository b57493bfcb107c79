"""Finds the line of each table and key in a valid TOML text, which tomllib does not tell."""

import re
import tomllib
from functools import lru_cache

Path = tuple[str, ...]

_STRING = r'''"""(?:[^\\]|\\.)*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:[^"\\]|\\.)*+"|'[^']*+\''''
_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|[\[\]{{}}=\n]", re.DOTALL)


def key_lines(text: str) -> dict[Path, int]:
    """What an inline table holds is left out; it counts as on that table's line."""
    lines: dict[Path, int] = {}
    table: Path = ()
    line, start, depth, in_value = 1, 0, 0, False
    for token in _TOKEN.finditer(text):
        word = token[0]
        path: Path = ()
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        if word == "\n" and not depth:
            start, in_value = token.end(), False
        elif word == "=" and not in_value:
            path, in_value = table + _parts(text[start : token.start()]), True
        elif word == "]" and not in_value and not depth:
            path = table = _parts(text[start : token.end()].strip("[] \t"))
        for length in range(1, len(path) + 1):
            lines.setdefault(path[:length], line)
        line += word.count("\n")
    return lines


@lru_cache(maxsize=256)
def _parts(key: str) -> Path:
    if re.fullmatch(r"[\w-]+", bare := key.strip()):
        return (bare,)
    parts, inner = [], tomllib.loads(f"{key} = 0")
    while inner:
        [(part, inner)] = inner.items()
        parts.append(part)
    return tuple(parts)
