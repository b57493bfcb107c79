"""Writes many ids briefly, as `1-500 502 510-512`, and reads them back."""

import re
from collections.abc import Iterable

from fusee.errors import UsageError

_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def to_text(ids: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(ids):
        if runs and number <= runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return " ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def from_text(text: str, most: int) -> list[int]:
    ids: list[int] = []
    for word in text.split():
        found = _RANGE.fullmatch(word)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise UsageError(f"{word[:50]!r} is no id; give ids and ranges such as `7 12-20`.")
        first, last = int(found[1]), int(found[2] or found[1])
        if len(ids) + last - first >= most:
            raise UsageError(f"More than {most:,} jobs were named; name them in several parts.")
        ids += range(first, last + 1)
    return ids
