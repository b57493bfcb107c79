"""The fluent calls that say how often a schedule is due."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from fusee.errors import UsageError
from fusee.timing.durations import MAX_SECONDS, Duration, seconds
from fusee.timing.fluent.clauses import Clauses
from fusee.timing.moments import DAY, SECOND
from fusee.timing.recurrence.cron import parse_cron
from fusee.timing.recurrence.weekdays import parse_days
from fusee.timing.recurrence.windows import parse_clock
from fusee.timing.typed import shown

Clock = str | dt.time
Numbers = int | Iterable[int]
Days = int | str | Iterable[int | str]

_RANGES = {
    "minute": range(60),
    "hour": range(24),
    "day": range(1, 32),
    "month": range(1, 13),
    "count": range(1, MAX_SECONDS),
}


@dataclass(frozen=True)
class Frequencies:
    """The first half of `When`. Where a time of day is left out, it is `at`'s or else midnight."""

    clauses: Clauses = field(default_factory=Clauses)

    def cron(self, expression: str) -> Self:
        return self._with("cron", frequency="cron", cron=parse_cron(expression).text)

    def every(self, interval: Duration) -> Self:
        """On a fixed grid, from `starting` or else aligned to the clock."""
        return self._with("every", frequency="interval", every=seconds(interval, "every"))

    def every_second(self) -> Self:
        return self.every_seconds(1)

    def every_seconds(self, count: int) -> Self:
        if not (step := _step(count, 60)):
            return self.every(count)
        return self._with("every_seconds", frequency="second", second=step, minute="*", hour="*")

    def every_minute(self) -> Self:
        return self.every_minutes(1)

    def every_minutes(self, count: int) -> Self:
        if not (step := _step(count, 60)):
            return self.every(count * 60)
        return self._with("every_minutes", frequency="minute", minute=step, hour="*")

    def hourly(self) -> Self:
        return self._with("hourly", frequency="hour", hour="*")

    def hourly_at(self, *minutes: Numbers) -> Self:
        return self._with(
            "hourly_at", frequency="hour", hour="*", minute=_cron_list("minute", *minutes)
        )

    def every_hours(self, count: int, minute: Numbers = 0) -> Self:
        minutes = _cron_list("minute", minute)
        if step := _step(count, 24):
            return self._with("every_hours", frequency="hour", hour=step, minute=minutes)
        if minutes != "0":
            raise UsageError(
                f"every_hours({count}) does not divide the day, so it takes no minute. "
                f"Write every('{count}h').starting(time)."
            )
        return self.every(count * 3600)

    def every_odd_hour(self, minute: Numbers = 0) -> Self:
        minutes = _cron_list("minute", minute)
        return self._with("every_odd_hour", frequency="hour", hour="1-23/2", minute=minutes)

    def at(self, time: Clock) -> Self:
        """The time of day of a daily or rarer rule."""
        minutes, second = divmod(parse_clock(time) % DAY // SECOND, 60)
        hour, minute = divmod(minutes, 60)
        return self._with("at", hour=str(hour), minute=str(minute), second=str(second))

    def daily(self) -> Self:
        return self._with("daily", frequency="day")

    def daily_at(self, time: Clock) -> Self:
        return self.daily().at(time)

    def twice_daily(self, first: int = 1, second: int = 13) -> Self:
        return self.twice_daily_at(first, second)

    def twice_daily_at(self, first: int = 1, second: int = 13, minute: int = 0) -> Self:
        hours, minutes = _cron_list("hour", first, second), _cron_list("minute", minute)
        return self._with("twice_daily", frequency="day", hour=hours, minute=minutes)

    def weekly(self) -> Self:
        """On Sunday, unless another call names the days."""
        return self._with("weekly", frequency="week")

    def weekly_on(self, days: Days, time: Clock | None = None) -> Self:
        return self.weekly().days(days)._at(time)

    def monthly(self) -> Self:
        return self._with("monthly", frequency="month")

    def monthly_on(self, day: int = 1, time: Clock | None = None) -> Self:
        return self.monthly().days_of_month(day)._at(time)

    def twice_monthly(self, first: int = 1, second: int = 16, time: Clock | None = None) -> Self:
        return self.monthly().days_of_month(first, second)._at(time)

    def last_day_of_month(self, time: Clock | None = None) -> Self:
        return self._with("last_day_of_month", day="L")._at(time)

    def quarterly(self) -> Self:
        return self._with("quarterly", frequency="quarter")

    def quarterly_on(self, day: int = 1, time: Clock | None = None) -> Self:
        return self.quarterly().days_of_month(day)._at(time)

    def yearly(self) -> Self:
        return self._with("yearly", frequency="year")

    def yearly_on(self, month: int = 1, day: int = 1, time: Clock | None = None) -> Self:
        in_month = self.yearly()._with("yearly_on", month=_cron_list("month", month))
        return in_month.days_of_month(day)._at(time)

    def days_of_month(self, *days: Numbers) -> Self:
        return self._with("days_of_month", day=_cron_list("day", *days))

    def days(self, *days: Days) -> Self:
        """Only on these weekdays: names, numbers (0 and 7 are Sunday) or ranges like `mon-fri`."""
        return replace(self, clauses=self.clauses.on_days(parse_days(_flat(days))))

    def _at(self, time: Clock | None) -> Self:
        return self if time is None else self.at(time)

    def _with(self, call: str, **parts: object) -> Self:
        return replace(self, clauses=self.clauses.with_parts(call, parts))


def _flat(values: Iterable[object]) -> list[object]:
    items: list[object] = []
    for value in values:
        if isinstance(value, Iterable) and not isinstance(value, str):
            items.extend(value)
        else:
            items.append(value)
    return items


def _number(what: str, value: object) -> int:
    allowed = _RANGES[what]
    if not isinstance(value, int) or isinstance(value, bool) or value not in allowed:
        raise UsageError(
            f"The {what} must be a whole number from {allowed[0]} to {allowed[-1]:,}, "
            f"not {shown(value)}."
        )
    return value


def _cron_list(what: str, *values: Numbers) -> str:
    numbers = {_number(what, value) for value in _flat(values) or [None]}
    return ",".join(map(str, sorted(numbers)))


def _step(count: int, cycle: int) -> str | None:
    """Cron's step, if it is even: `*/45` would fire after 45 minutes and then after 15."""
    if cycle % _number("count", count):
        return None
    return "*" if count == 1 else f"*/{count}"
