"""Helpers for values that people type, and for showing them in a message."""

import reprlib

from fusee.errors import UsageError

MAX_TEXT = 100

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def shown(value: object) -> str:
    """The value for a message: quoted, short, with control characters escaped."""
    if isinstance(value, int) and value.bit_length() > 200:  # repr refuses very long numbers
        return "a huge number"
    return _brief.repr(value)


def begins_with_year(text: str) -> bool:
    """This tells a time from a duration, wherever either may be given."""
    return text[:4].isdecimal() and text[4:5] in ("-", "/")


def short_text(value: object, what: str, limit: int = MAX_TEXT) -> str:
    """The text with single blanks, refused before any parsing if it is too long."""
    if not isinstance(value, str):
        raise UsageError(f"{what} must be text, not {shown(value)}.")
    if len(value) > limit:
        raise UsageError(f"{what} is {len(value):,} characters long; the limit is {limit:,}.")
    return " ".join(value.split())
