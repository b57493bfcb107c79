"""A rule: the times at which a schedule is due."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from fusee.errors import UsageError, suggest
from fusee.timing import moments
from fusee.timing.durations import parse_duration
from fusee.timing.moments import DAY, MICROSECOND, SECOND, from_micros, parse_iso, to_micros
from fusee.timing.recurrence.backlog import backlog
from fusee.timing.recurrence.cron import Cron, next_cron, parse_cron
from fusee.timing.recurrence.descriptions import describe_hours, describe_times
from fusee.timing.recurrence.interval import next_interval
from fusee.timing.recurrence.weekdays import EVERY_DAY, day_names, parse_days
from fusee.timing.recurrence.windows import Hours, parse_windows, window_pairs
from fusee.timing.typed import shown
from fusee.timing.wall_clock import first_instant, parse_time
from fusee.timing.zones import load_zone, zone_name

KEYS = ("cron", "every", "start", "timezone", "between", "unless_between", "days")
MIN_INTERVAL = SECOND // 10
# Each try skips at least one closed stretch, so this covers eight years of a daily window.
MAX_TRIES = 3000
_END_OF_TIME = 7500 * 365 * DAY  # A datetime ends in the year 9999.


@dataclass(frozen=True)
class Rule:
    """Cron text or an interval, narrowed to certain hours. Make one with `from_data`."""

    cron: str | None = None
    every: int | None = None  # microseconds
    start: str | None = None  # ISO text; without an offset until the rule is given a zone
    timezone: str | None = None  # None means the system's
    hours: Hours = field(default_factory=Hours)
    offset: int = 0  # added to every due time, after the windows have been applied

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Rule":
        """Check and read the keys that Python, the command line and TOML all use."""
        given = {key: value for key, value in data.items() if value is not None}
        for key in given:
            if key not in KEYS:
                hint = suggest(str(key), KEYS) or f" It takes {', '.join(KEYS)}."
                raise UsageError(f"A time rule has no option {shown(key)}.{hint}")
        if ("cron" in given) == ("every" in given):
            raise UsageError("A time rule needs either cron or every, and not both.")
        timezone = zone_name(given["timezone"]) if "timezone" in given else None
        return _checked(
            cls(
                cron=parse_cron(given["cron"]).text if "cron" in given else None,
                every=_interval(given["every"]) if "every" in given else None,
                start=_start(given["start"], timezone) if "start" in given else None,
                timezone=timezone,
                hours=Hours(
                    parse_days(given["days"]) if "days" in given else EVERY_DAY,
                    parse_windows(given.get("between", ()), "between"),
                    parse_windows(given.get("unless_between", ()), "unless_between"),
                ),
            )
        )

    def to_data(self) -> dict[str, Any]:
        """Canonical JSON data. It has a zone only if one was given, and never the offset."""
        every = self.every or 0
        data = {
            "cron": self.cron,
            "every": every / SECOND if every % SECOND else every // SECOND,
            "start": self.start,
            "timezone": self.timezone,
            "between": window_pairs(self.hours.between),
            "unless_between": window_pairs(self.hours.unless_between),
            "days": None if self.hours.days == EVERY_DAY else day_names(self.hours.days),
        }
        return {key: value for key, value in data.items() if value}

    @cached_property
    def zone(self) -> ZoneInfo:
        return load_zone(self.timezone)

    def next_micros(self, after: int) -> int | None:
        """The first due time strictly after `after`, or None if there is none."""
        after -= self.offset
        due = _next_allowed(self, after) if self.hours.narrows else self._next_slot(after)
        return None if due is None else due + self.offset

    def next_after(self, time: datetime) -> datetime:
        """The first due time strictly after `time`, in the rule's zone."""
        due = self.next_micros(to_micros(time))
        if due is None:
            raise UsageError(f"The rule ({self.describe()}) has no time after {time.isoformat()}.")
        return from_micros(due).astimezone(self.zone)

    def missed(self, cursor: int, now: int, keep: int) -> tuple[int, list[int]]:
        """How many due times lie from `cursor` to `now`, and the last `keep` of them in order.

        The cursor counts as one even when it is off the grid. Above 10,000 the count may be an
        estimate; the times are always exact.
        """
        if cursor > now:
            return 0, []
        second = self.next_micros(cursor)
        if second is None or second > now:
            return 1, [cursor] if keep else []
        if self.every and self.every % DAY and not self.hours.narrows:
            grid = range(second, now + 1, self.every)
            count = len(grid) + 1
            if keep >= count:
                return count, [cursor, *grid]
            return count, list(grid[len(grid) - keep :])
        # The end is rounded down to the grid, so that schedules that differ only in their offset
        # share one entry of the cache.
        until = now - (now - second) % self._resolution - self.offset
        count, last = _backlog(replace(self, offset=0), cursor - self.offset, until, keep)
        return count, [due + self.offset for due in last]

    def allows(self, at: int) -> bool:
        """Whether the instant is inside the windows and days, which move with the offset."""
        return self.hours.allows(at - self.offset, self.zone)

    def spread(self, name: str, seconds: float) -> "Rule":
        """This rule, later by less than `seconds`: by the same amount in every process."""
        digest = hashlib.sha256(name.encode(errors="replace")).digest()
        millis = int.from_bytes(digest[:8]) % max(1, int(seconds * 1000))
        return replace(self, offset=millis * 1000)

    def describe(self) -> str:
        """The rule in plain words."""
        start = None if self._start is None else from_micros(self._start).astimezone(self.zone)
        times = describe_times(self._cron, self.every, start)
        return f"{times}{describe_hours(self.hours, self.offset)} ({self.zone.key})"

    @cached_property
    def _cron(self) -> Cron | None:
        return None if self.cron is None else parse_cron(self.cron)

    @cached_property
    def _start(self) -> int | None:
        if self.start is None:
            return None
        start = datetime.fromisoformat(self.start)
        return to_micros(start) if start.tzinfo else first_instant(start, self.zone)

    @property
    def _resolution(self) -> int:
        """A length of which the distance between any two due times is a multiple."""
        if self.cron is not None:
            has_seconds = len(self.cron.split()) == 6
            return SECOND if has_seconds else 60 * SECOND
        return self.every if self.every and self.every % DAY else 1

    def _next_slot(self, after: int) -> int | None:
        if after > _END_OF_TIME:
            return None
        if self._cron is None:
            return next_interval(self.every or 0, self._start, self.zone, after)
        if self._start is not None:
            after = max(after, self._start - 1)
        return next_cron(self._cron, self.zone, after // SECOND)


@lru_cache(maxsize=4096)
def _next_allowed(rule: Rule, after: int) -> int | None:
    for _ in range(MAX_TRIES):
        due = rule._next_slot(after)
        if due is None or rule.hours.allows(due, rule.zone):
            return due
        opening = rule.hours.reopens(due, rule.zone)
        if opening is None:
            break
        after = opening - 1
    return None


@lru_cache(maxsize=1024)
def _backlog(rule: Rule, cursor: int, now: int, keep: int) -> tuple[int, list[int]]:
    return backlog(rule.next_micros, cursor, now, keep)


@lru_cache(maxsize=4096)
def _checked(rule: Rule) -> Rule:
    if rule.next_micros(moments.now()) is None:
        raise UsageError(
            f"This rule can never fire: {rule.describe()}. Change its times, days or windows."
        )
    return rule


def _interval(value: object) -> int:
    every = parse_duration(value, "every") // MICROSECOND
    if every < MIN_INTERVAL:
        raise UsageError(f"every {shown(value)} is too short; the least is 100ms.")
    return every


def _start(value: object, timezone: str | None) -> str:
    if not isinstance(value, datetime):
        value = parse_iso(value.isoformat() if isinstance(value, date) else value, "start")
        if value.tzinfo is None and timezone is None:
            return value.isoformat()  # The app may yet supply the zone.
        if value.tzinfo is None:
            value = parse_time(value.isoformat(), timezone)
    return from_micros(to_micros(value, "start")).isoformat()
