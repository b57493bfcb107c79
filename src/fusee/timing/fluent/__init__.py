"""The fluent way to say when: `hourly().weekdays().between("8:00", "17:00")`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import cached_property
from typing import Self

from fusee.errors import UsageError
from fusee.timing.fluent.frequencies import Clock, Frequencies
from fusee.timing.moments import from_micros, parse_iso, to_micros
from fusee.timing.recurrence.windows import parse_windows
from fusee.timing.rule import Rule
from fusee.timing.typed import shown
from fusee.timing.zones import zone_name

__all__ = [
    "When",
    "at",
    "between",
    "cron",
    "daily",
    "daily_at",
    "days",
    "days_of_month",
    "every",
    "every_hours",
    "every_minute",
    "every_minutes",
    "every_odd_hour",
    "every_second",
    "every_seconds",
    "fridays",
    "hourly",
    "hourly_at",
    "last_day_of_month",
    "mondays",
    "monthly",
    "monthly_on",
    "quarterly",
    "quarterly_on",
    "saturdays",
    "sundays",
    "thursdays",
    "timezone",
    "tuesdays",
    "twice_daily",
    "twice_daily_at",
    "twice_monthly",
    "unless_between",
    "wednesdays",
    "weekdays",
    "weekends",
    "weekly",
    "weekly_on",
    "yearly",
    "yearly_on",
]

Callback = Callable[..., object]


@dataclass(frozen=True)
class When(Frequencies):
    """A time rule with its conditions and hooks. Each call returns a new value.

    The order of calls does not matter. Days and windows only narrow, and calls that contradict
    each other raise.
    """

    conditions: tuple[Callback, ...] = ()
    skips: tuple[Callback, ...] = ()
    before_hooks: tuple[Callback, ...] = ()
    after_hooks: tuple[Callback, ...] = ()
    success_hooks: tuple[Callback, ...] = ()
    failure_hooks: tuple[Callback, ...] = ()

    @cached_property
    def rule(self) -> Rule:
        return Rule.from_data(self.clauses.to_data())

    def next_after(self, time: datetime) -> datetime:
        """The first due time strictly after `time`. Conditions are not asked."""
        return self.rule.next_after(time)

    def timezone(self, zone: str | tzinfo) -> Self:
        return self._with("timezone", timezone=zone_name(zone))

    def starting(self, time: datetime | str) -> Self:
        """Not before this time, which is also where the grid of `every` begins."""
        start = parse_iso(time) if isinstance(time, str) else from_micros(to_micros(time))
        return self._with("starting", start=start.isoformat())

    def between(self, start: Clock, end: Clock) -> Self:
        """Only from `start` to `end`, both included. The window may cross midnight."""
        return replace(self, clauses=self.clauses.within(parse_windows([(start, end)], "between")))

    def unless_between(self, start: Clock, end: Clock) -> Self:
        """Never from `start` to `end`, both included. The window may cross midnight."""
        windows = parse_windows([(start, end)], "unless_between")
        return replace(self, clauses=self.clauses.outside(windows))

    def weekdays(self) -> Self:
        return self.days("weekdays")

    def weekends(self) -> Self:
        return self.days("weekends")

    def mondays(self) -> Self:
        return self.days("mondays")

    def tuesdays(self) -> Self:
        return self.days("tuesdays")

    def wednesdays(self) -> Self:
        return self.days("wednesdays")

    def thursdays(self) -> Self:
        return self.days("thursdays")

    def fridays(self) -> Self:
        return self.days("fridays")

    def saturdays(self) -> Self:
        return self.days("saturdays")

    def sundays(self) -> Self:
        return self.days("sundays")

    def when(self, condition: Callback) -> Self:
        """Run only if this returns something true at the due time."""
        return replace(self, conditions=(*self.conditions, _callable("when", condition)))

    def skip(self, condition: Callback) -> Self:
        """Do not run if this returns something true at the due time."""
        return replace(self, skips=(*self.skips, _callable("skip", condition)))

    def before(self, hook: Callback) -> Self:
        """Call this before each run."""
        return replace(self, before_hooks=(*self.before_hooks, _callable("before", hook)))

    def after(self, hook: Callback) -> Self:
        """Call this after each run, however it ended."""
        return replace(self, after_hooks=(*self.after_hooks, _callable("after", hook)))

    def on_success(self, hook: Callback) -> Self:
        """Call this after a run that succeeded."""
        return replace(self, success_hooks=(*self.success_hooks, _callable("on_success", hook)))

    def on_failure(self, hook: Callback) -> Self:
        """Call this after a run that failed."""
        return replace(self, failure_hooks=(*self.failure_hooks, _callable("on_failure", hook)))


def _callable(call: str, value: Callback) -> Callback:
    if not callable(value):
        raise UsageError(
            f"{call}() needs a function to call at each due time, not {shown(value)}. "
            "Pass the function itself, without calling it."
        )
    return value


# A chain may begin with any call about time.
_blank = When()
at = _blank.at
between = _blank.between
cron = _blank.cron
daily = _blank.daily
daily_at = _blank.daily_at
days = _blank.days
days_of_month = _blank.days_of_month
every = _blank.every
every_hours = _blank.every_hours
every_minute = _blank.every_minute
every_minutes = _blank.every_minutes
every_odd_hour = _blank.every_odd_hour
every_second = _blank.every_second
every_seconds = _blank.every_seconds
fridays = _blank.fridays
hourly = _blank.hourly
hourly_at = _blank.hourly_at
last_day_of_month = _blank.last_day_of_month
mondays = _blank.mondays
monthly = _blank.monthly
monthly_on = _blank.monthly_on
quarterly = _blank.quarterly
quarterly_on = _blank.quarterly_on
saturdays = _blank.saturdays
sundays = _blank.sundays
thursdays = _blank.thursdays
timezone = _blank.timezone
tuesdays = _blank.tuesdays
twice_daily = _blank.twice_daily
twice_daily_at = _blank.twice_daily_at
twice_monthly = _blank.twice_monthly
unless_between = _blank.unless_between
wednesdays = _blank.wednesdays
weekdays = _blank.weekdays
weekends = _blank.weekends
weekly = _blank.weekly
weekly_on = _blank.weekly_on
yearly = _blank.yearly
yearly_on = _blank.yearly_on
