"""Tells which errors have one cause, though each names its own order, file or address."""

import re
from functools import lru_cache

from fusee.model.text.cleaning import first_line

LONGEST = 300  # The characters of an error that count.
_VARYING = "\N{HORIZONTAL ELLIPSIS}"
# The class of an exception and the number of an error are part of the cause.
_KEPT = r"^[\w.]+:|\b(?:code|status|errno|error|signal|http|sqlstate)\b[ :=\[(]{0,3}\w{1,5}\b"
_WORD = re.compile(rf"(?P<kept>{_KEPT})|[\w@]+(?:[.+-][\w@]+)*", re.IGNORECASE)
_DIFFERS = re.compile(r"[\d@]")


def cause_of(error: str | None) -> str:
    """Its first line, with a mark in place of each word that has a digit or an `@` in it."""
    return _general_form(first_line(error)[:LONGEST])


@lru_cache(maxsize=1024)
def _general_form(line: str) -> str:
    def general(word: re.Match[str]) -> str:
        return _VARYING if not word["kept"] and _DIFFERS.search(word[0]) else word[0]

    return _WORD.sub(general, line)
