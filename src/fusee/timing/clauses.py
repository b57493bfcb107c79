"""What a chain of fluent calls has said so far, and the rule that it adds up to.

Each call settles some slots. A slot is settled once, and defaults fill the rest only at the end,
so the order of calls cannot matter.
"""

from dataclasses import dataclass, replace
from typing import Any

from fusee.errors import UsageError
from fusee.timing.weekdays import EVERY_DAY
from fusee.timing.windows import Window, common_windows, window_pairs

_FIELDS = ("second", "minute", "hour", "day", "month")
_DEFAULTS = {
    "month": {"day": "1"},
    "quarter": {"day": "1", "month": "1-12/3"},
    "year": {"day": "1", "month": "1"},
}


@dataclass(frozen=True)
class Clauses:
    slots: frozenset[tuple[str, object]] = frozenset()
    days: frozenset[int] | None = None
    between: frozenset[Window] = frozenset()
    unless_between: frozenset[Window] = frozenset()

    def settle(self, call: str, slots: dict[str, object]) -> "Clauses":
        known = dict(self.slots)
        for slot, value in slots.items():
            if known.setdefault(slot, value) != value:
                earlier = dict(self.slots)[slot]
                raise UsageError(
                    f"{call}() contradicts another call: it sets the {slot} to {value!r}, which "
                    f"is already {earlier!r}. Keep one of them, or make two schedules."
                )
        if known.keys() & {"cron", "every"} and known.keys() & set(_FIELDS):
            raise UsageError(
                f"{call}() contradicts another call: cron() and every() give all their times "
                "themselves, and can be narrowed only by weekdays and windows."
            )
        return replace(self, slots=frozenset(known.items()))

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
        slots: dict[str, Any] = dict(self.slots)
        data = {key: slots.get(key) for key in ("cron", "every", "start", "timezone")}
        data["between"] = window_pairs(common_windows(self.between))
        data["unless_between"] = window_pairs(self.unless_between)
        data["days"] = self.days
        if slots.keys() & {"cron", "every"}:
            return data
        if not slots.keys() & {"frequency", *_FIELDS}:
            raise UsageError("This rule does not say how often. Add hourly(), daily() or the like.")
        frequency = slots.get("frequency", "day")
        fields = {"second": "0", "minute": "0", "hour": "0", "day": "*", "month": "*"}
        fields |= _DEFAULTS.get(frequency, {}) | slots
        days = self.days or (frozenset({0}) if frequency == "week" else EVERY_DAY)
        # Cron would widen a day of the month by a weekday, so then the days stay out of the text.
        weekday, data["days"] = (_weekday(days), None) if fields["day"] == "*" else ("*", days)
        data["cron"] = " ".join([*(fields[name] for name in _FIELDS), weekday]).removeprefix("0 ")
        return data


def _weekday(days: frozenset[int]) -> str:
    if days == EVERY_DAY:
        return "*"
    if len(days) > 2 and max(days) - min(days) + 1 == len(days):
        return f"{min(days)}-{max(days)}"
    return ",".join(map(str, sorted(days)))
