"""The parts of a rule in plain words."""

from datetime import datetime

from fusee.timing.durations import format_duration
from fusee.timing.moments import DAY, SECOND
from fusee.timing.recurrence.cron import Cron
from fusee.timing.recurrence.weekdays import EVERY_DAY, WEEKDAYS
from fusee.timing.recurrence.windows import Hours, window_pairs

_UNITS = {"day": DAY, "hour": 3600 * SECOND, "minute": 60 * SECOND}
_DAY_GROUPS = {frozenset(range(1, 6)): "weekdays", frozenset({0, 6}): "weekends"}


def describe_times(cron: Cron | None, every: int | None, start: datetime | None) -> str:
    text = cron.matcher.explain() if cron else _interval(every or 0)
    return f"{text}, starting {start:%Y-%m-%d %H:%M:%S}" if start else text


def describe_hours(hours: Hours, offset: int) -> str:
    """What narrows or moves the times, each part after a comma."""
    parts = []
    if hours.days != EVERY_DAY:
        names = [f"{WEEKDAYS[day % 7].title()}s" for day in range(1, 8) if day % 7 in hours.days]
        parts.append(f"only on {_DAY_GROUPS.get(hours.days) or _listed(names)}")
    for lead, windows in (("", hours.between), ("except ", hours.unless_between)):
        if windows:
            spans = [f"from {start} to {end}" for start, end in window_pairs(windows)]
            parts.append(lead + _listed(spans))
    if offset:
        parts.append(f"delayed by {format_duration(offset / SECOND)}")
    return "".join(f", {part}" for part in parts)


def _interval(every: int) -> str:
    unit = next((unit for unit, size in _UNITS.items() if every % size == 0), "second")
    count = every / _UNITS.get(unit, SECOND)
    return f"Every {unit}" if count == 1 else f"Every {count:.15g} {unit}s"


def _listed(items: list[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
