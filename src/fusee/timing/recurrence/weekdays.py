"""Days of the week, numbered as cron numbers them: 0 and 7 are Sunday."""

import re

from fusee.errors import UsageError, suggest
from fusee.timing.typed import short_text, shown

WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
EVERY_DAY = frozenset(range(7))
MAX_ITEMS = 100

_GROUPS = {"weekday": "mon-fri", "weekend": "sat-sun"}


def parse_days(value: object) -> frozenset[int]:
    """Weekdays from a name, a number, text such as `mon-wed, fri`, or a list of those."""
    items = value if isinstance(value, list | tuple | set | frozenset | range) else [value]
    if not 0 < len(items) <= MAX_ITEMS:
        raise UsageError(f"days needs 1 to {MAX_ITEMS} entries, such as 'mon-fri'.")
    days: set[int] = set()
    for item in items:
        text = shown(item) if isinstance(item, int) else short_text(item, "days").lower()
        text = re.sub(r" ?[-\u2013] ?| to ", "-", text)
        for term in re.split(r" ?, ?| and | ", text):
            first, dash, last = _GROUPS.get(term.removesuffix("s"), term).partition("-")
            start, end = _day(first), _day(last if dash else first)
            if end < start:  # The range wraps around the week, as fri-mon does.
                end += 7
            days.update(day % 7 for day in range(start, end + 1))
    return frozenset(days)


def _day(word: str) -> int:
    if re.fullmatch("[0-7]", word):
        return int(word)
    for number, name in enumerate(WEEKDAYS):
        if len(word) >= 2 and f"{name}s".startswith(word):
            return number
    hint = suggest(word, WEEKDAYS) or " Write mon to sun, or 0 to 7 (0 and 7 are Sunday)."
    raise UsageError(f"days: {shown(word)} is not a day of the week.{hint}")


def day_names(days: frozenset[int]) -> list[str]:
    """Short names, from Monday."""
    return [WEEKDAYS[day % 7][:3] for day in range(1, 8) if day % 7 in days]
