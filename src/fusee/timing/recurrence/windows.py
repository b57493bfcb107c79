"""Daily windows: the times of day, and the weekdays, to which a rule is narrowed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo

from fusee.errors import UsageError
from fusee.timing.moments import DAY, SECOND
from fusee.timing.recurrence.weekdays import EVERY_DAY, MAX_ITEMS
from fusee.timing.typed import short_text, shown
from fusee.timing.wall_clock import change_between, first_instant, possible_instants, wall_time

_CLOCK = r"([0-9]{1,2})(?:[:.]([0-9]{2}|0)(?::([0-9]{2}))?)? ?(?:([ap])\.?m\.?)?"
_DASH = r" ?[-\u2013] ?| to "
_NAMED_TIMES = {"noon": "12:00", "midnight": "0:00"}


class Window(NamedTuple):
    """Both ends are microseconds after midnight, and both count. It may cross midnight."""

    start: int
    end: int

    def covers(self, clock: int) -> bool:
        length = (self.end - self.start) % DAY or DAY
        return (clock - self.start) % DAY <= length


_WHOLE_DAY = Window(0, DAY)


def parse_clock(value: object, what: str = "time of day") -> int:
    """Microseconds after midnight, from `8:00`, `17:30:15`, `5pm`, `24:00` or a `time`."""
    if isinstance(value, time) and value.tzinfo is None:
        value = value.isoformat("seconds")
    text = short_text(value, what).lower()
    if found := re.fullmatch(_CLOCK, _NAMED_TIMES.get(text, text)):
        hour, minute, second = (int(part or 0) for part in found.groups()[:3])
        valid = minute < 60 and second < 60
        if half_of_day := found[4]:
            valid = valid and 1 <= hour <= 12
            hour %= 12
            if half_of_day == "p":
                hour += 12
        clock = (hour * 3600 + minute * 60 + second) * SECOND
        if valid and clock <= DAY:
            return clock
    raise UsageError(f"{what} {shown(value)} is not a time of day. Write 8:00, 17:30 or 5pm.")


def format_clock(clock: int) -> str:
    minutes, second = divmod(clock // SECOND, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{second:02}" if second else "")


def parse_windows(value: object, what: str) -> tuple[Window, ...]:
    """Windows from a pair of times, text such as `8:00-17:00`, or a list of those."""
    items = value if isinstance(value, list | tuple) and not _is_pair(value) else [value]
    if len(items) > MAX_ITEMS:
        raise UsageError(f"{what} has {len(items):,} windows; the limit is {MAX_ITEMS}.")
    pairs: list[object] = []
    for item in items:
        if isinstance(item, str):
            texts = short_text(item, what).lower().split(",")
            pairs += [re.split(_DASH, text.strip()) for text in texts]
        else:
            pairs.append(item)
    return tuple(sorted({_window(pair, what) for pair in pairs}))


def _is_pair(value: list[object] | tuple[object, ...]) -> bool:
    return len(value) == 2 and not any(
        isinstance(end, list | tuple) or (isinstance(end, str) and re.search(_DASH, end))
        for end in value
    )


def _window(pair: object, what: str) -> Window:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise UsageError(f"{what} {shown(pair)} needs a start and an end, as in '8:00-17:00'.")
    start, end = parse_clock(pair[0], what) % DAY, parse_clock(pair[1], what)
    if start == end:
        raise UsageError(
            f"{what} starts and ends at {format_clock(start)}, which could mean an instant or "
            "the whole day. Give two different times; 0:00-24:00 is the whole day."
        )
    return Window(start, end)


def window_pairs(windows: Iterable[Window]) -> list[list[str]]:
    return [[format_clock(start), format_clock(end)] for start, end in windows]


def common_windows(windows: Iterable[Window]) -> list[Window]:
    """The stretches of the day that lie inside every one of the windows."""
    given = sorted(windows)
    partial = [window for window in given if window != _WHOLE_DAY]
    if not partial:
        return given
    # A common stretch begins at a start that every window covers, and lasts to the nearest end.
    common = set()
    for start, _ in partial:
        if all(window.covers(start) for window in partial):
            distances = [(window.end - start) % DAY for window in partial]
            if min(distances) > 0:
                first_to_end = partial[distances.index(min(distances))]
                common.add(Window(start, first_to_end.end))
    return sorted(common)


@dataclass(frozen=True)
class Hours:
    """When a rule may fire: on one of `days`, in any of `between`, in none of `unless_between`."""

    days: frozenset[int] = EVERY_DAY
    between: tuple[Window, ...] = ()
    unless_between: tuple[Window, ...] = ()

    @cached_property
    def narrows(self) -> bool:
        return self != Hours()

    def allows(self, at: int, zone: ZoneInfo) -> bool:
        return not self.narrows or self._open(wall_time(at, zone))

    def reopens(self, at: int, zone: ZoneInfo) -> int | None:
        """For an instant that is not allowed, a later one before which nothing is allowed."""
        here = wall_time(at, zone)
        midnight = datetime.combine(here, time())
        openings = (
            midnight + timedelta(days=day, microseconds=clock)
            for day in range(8)
            if (here.isoweekday() + day) % 7 in self.days
            for clock in self._openings
        )
        wall = next((opening for opening in openings if opening > here), None)
        if wall is None:
            return None
        first = first_instant(wall, zone)
        due = first if first > at else possible_instants(wall, zone)[1]
        again = possible_instants(here, zone)[1]
        # Clocks that go back may land inside a window that has already closed once.
        return min(due, change_between(at, again, zone)) if again > at else due

    @cached_property
    def _openings(self) -> list[int]:
        edges = {0, *(start for start, _ in self.between)}
        edges.update((end + 1) % DAY for _, end in self.unless_between)
        return sorted(filter(self._open_at, edges))

    def _open(self, wall: datetime) -> bool:
        clock = (wall.hour * 3600 + wall.minute * 60 + wall.second) * SECOND + wall.microsecond
        return wall.isoweekday() % 7 in self.days and self._open_at(clock)

    def _open_at(self, clock: int) -> bool:
        inside = not self.between or any(window.covers(clock) for window in self.between)
        return inside and not any(window.covers(clock) for window in self.unless_between)
