"""What a chain of fluent calls has said so far, and the rule that it adds up to.

Each call sets some parts of the rule, such as its hour or its zone. A part is set only once, and
defaults fill in the rest only at the end, so the order of calls cannot matter.
"""

from dataclasses import dataclass, replace
from typing import Any

from fusee.errors import UsageError
from fusee.timing.recurrence.weekdays import EVERY_DAY
from fusee.timing.recurrence.windows import Window, common_windows, window_pairs

_FIELDS = ("second", "minute", "hour", "day", "month")
_DEFAULTS = {
    "month": {"day": "1"},
    "quarter": {"day": "1", "month": "1-12/3"},
    "year": {"day": "1", "month": "1"},
}


@dataclass(frozen=True)
class Clauses:
    parts: frozenset[tuple[str, object]] = frozenset()
    days: frozenset[int] | None = None
    between: frozenset[Window] = frozenset()
    unless_between: frozenset[Window] = frozenset()

    def with_parts(self, call: str, parts: dict[str, object]) -> "Clauses":
        known = dict(self.parts)
        for part, value in parts.items():
            if known.setdefault(part, value) != value:
                earlier = dict(self.parts)[part]
                raise UsageError(
                    f"{call}() contradicts another call: it sets the {part} to {value!r}, which "
                    f"is already {earlier!r}. Keep one of them, or make two schedules."
                )
        if known.keys() & {"cron", "every"} and known.keys() & set(_FIELDS):
            raise UsageError(
                f"{call}() contradicts another call: cron() and every() give all their times "
                "themselves, and can be narrowed only by weekdays and windows."
            )
        return replace(self, parts=frozenset(known.items()))

    def on_days(self, days: frozenset[int]) -> "Clauses":
        common = days & (self.days or EVERY_DAY)
        if not common:
            raise UsageError(
                "These calls leave no day of the week, since each one narrows the schedule. "
                "For several days write days('mon', 'fri')."
            )
        return replace(self, days=common)

    def within(self, windows: tuple[Window, ...]) -> "Clauses":
        between = self.between.union(windows)
        if not common_windows(between):
            raise UsageError(
                "These between() calls leave no time of day, since each one narrows the schedule. "
                "For two stretches, cut one window in two with unless_between()."
            )
        return replace(self, between=between)

    def outside(self, windows: tuple[Window, ...]) -> "Clauses":
        return replace(self, unless_between=self.unless_between.union(windows))

    def to_data(self) -> dict[str, Any]:
        parts: dict[str, Any] = dict(self.parts)
        data = {key: parts.get(key) for key in ("cron", "every", "start", "timezone")}
        data["between"] = window_pairs(common_windows(self.between))
        data["unless_between"] = window_pairs(self.unless_between)
        data["days"] = self.days
        if parts.keys() & {"cron", "every"}:
            return data
        if not parts.keys() & {"frequency", *_FIELDS}:
            raise UsageError("This rule does not say how often. Add hourly(), daily() or the like.")
        frequency = parts.get("frequency", "day")
        fields = {"second": "0", "minute": "0", "hour": "0", "day": "*", "month": "*"}
        fields |= _DEFAULTS.get(frequency, {}) | parts
        days = self.days or (frozenset({0}) if frequency == "week" else EVERY_DAY)
        # Cron would widen a day of the month by a weekday, so then the days stay out of the text.
        if fields["day"] == "*":
            weekday = _weekday(days)
            data["days"] = None
        else:
            weekday = "*"
            data["days"] = days
        with_seconds = " ".join([*(fields[name] for name in _FIELDS), weekday])
        data["cron"] = with_seconds.removeprefix("0 ")
        return data


def _weekday(days: frozenset[int]) -> str:
    if days == EVERY_DAY:
        return "*"
    if len(days) > 2 and max(days) - min(days) + 1 == len(days):
        return f"{min(days)}-{max(days)}"
    return ",".join(map(str, sorted(days)))
