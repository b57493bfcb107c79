"""Cron text. cronsim matches wall times; Debian's rule for clock changes is added here."""

import copy
import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from fusee.errors import UsageError, suggest
from fusee.timing.moments import SECOND
from fusee.timing.recurrence.weekdays import WEEKDAYS
from fusee.timing.typed import short_text, shown
from fusee.timing.wall_clock import change_between, first_instant, possible_instants, wall_time

MAX_CRON = 1000
MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_FIELDS = {
    "second": "0-59",
    "minute": "0-59",
    "hour": "0-23",
    "day of month": "1-31, L or LW",
    "month": "1-12 or jan-dec",
    "weekday": "0-7 or sun-sat, 5L (the last Friday) or 5#2 (the second)",
}
_ONE_SECOND = timedelta(seconds=1)
_ANY_TIME = datetime(2000, 1, 1)


@dataclass(frozen=True, eq=False)
class Cron:
    """A parsed expression. `parse_cron` shares them, so identity serves as a quick cache key."""

    text: str
    # With * in its minute or hour, it follows the wall clock through a change of the clocks.
    # Any other expression runs once on each date.
    wildcard: bool
    matcher: CronSim = field(repr=False)

    def wall_after(self, wall: datetime) -> datetime | None:
        search = copy.copy(self.matcher)  # Parsing again would cost more than the search.
        search.dt = wall.replace(microsecond=0)
        return next(search, None)


def parse_cron(value: object) -> Cron:
    return _parse(short_text(value, "cron", MAX_CRON).lower())


@lru_cache(maxsize=4096)
def _parse(text: str) -> Cron:
    subject = f"cron {shown(text)}"
    if text == "@reboot":
        raise UsageError(f"{subject} names no times. To run at boot, set the option reboot.")
    if text.startswith("@") and text not in MACROS:
        hint = suggest(text, list(MACROS)) or f" The macros are {', '.join(MACROS)}."
        raise UsageError(f"{subject} is not a known macro.{hint}")
    fields = MACROS.get(text, text).split()
    if len(fields) not in (5, 6):
        hint = f" Did you mean '@{text}'?" if f"@{text}" in MACROS else ""
        count = "1 field" if len(fields) == 1 else f"{len(fields)} fields"
        raise UsageError(
            f"{subject} has {count}. It needs five (minute, "
            f"hour, day of month, month, weekday), or six with seconds first.{hint}"
        )
    fields = without_names(fields)
    try:
        matcher = CronSim(" ".join(fields), _ANY_TIME)
    except (CronSimError, AssertionError):  # cronsim asserts on a step after 5L or 5#2.
        raise UsageError(f"{subject} {_explain_refusal(fields, text.split())}") from None
    minute, hour = fields[-5:-3]
    wildcard = minute.startswith("*") or hour.startswith("*")
    # L and LW are written in capitals, but the last letter of "jul" or "april" is not.
    canonical = re.sub(r"(?<!ju)(?<!apri)lw?\b", lambda last: last[0].upper(), text)
    return Cron(canonical, wildcard, matcher)


def without_names(fields: list[str]) -> list[str]:
    """Lower-case fields, with numbers for the names of months and weekdays."""
    month, weekday = _numbered(fields[-2], MONTHS, 1), _numbered(fields[-1], WEEKDAYS, 0)
    # A range must rise, so Sunday is 7 where it ends one, as in fri-sun.
    weekday = re.sub(r"([1-7][-~])0+\b", r"\g<1>7", weekday)
    return [*fields[:-2], month, weekday]


def _numbered(text: str, names: tuple[str, ...], first: int) -> str:
    if re.search("[a-z]", text):
        for number, name in enumerate(names, first):
            text = re.sub(rf"\b(?:{name}|{name[:3]})(?=l?\b)", str(number), text)
    return text


def _explain_refusal(fields: list[str], typed: list[str]) -> str:
    """Find the term that cronsim refused, by trying each alone."""
    for index, (name, allowed) in enumerate(list(_FIELDS.items())[-len(fields) :]):
        terms = dict(zip(fields[index].split(","), typed[index].split(","), strict=True))
        for term, original in terms.items():
            alone = ["*"] * len(fields)
            alone[index] = term
            try:
                CronSim(" ".join(alone), _ANY_TIME)
            except (CronSimError, AssertionError):
                return f"has a bad {name}, {shown(original)}. {_advice(term, allowed)}"
    return "can never fire: none of its months has that day. L means a month's last day."


def _advice(term: str, allowed: str) -> str:
    ends = re.match(r"([0-9]+)-([0-9]+)", term)
    if ends and int(ends[1]) > int(ends[2]):
        return "A range must rise: write two, as in 22-23,0-2."
    if term == "?":
        return "Write * for any value, and note that weekday 1 is Monday."
    if re.search(r"/0*$", term):
        return "A step must be 1 or more."
    return f"It takes {allowed}, with *, lists, ranges and steps."


@lru_cache(maxsize=4096)
def next_cron(cron: Cron, zone: ZoneInfo, second: int) -> int | None:
    """The first due instant after a whole second since the epoch, in microseconds."""
    if cron.wildcard:
        return _wildcard_from(cron, zone, (second + 1) * SECOND)
    wall: datetime | None = wall_time(second * SECOND, zone)
    while wall and (wall := cron.wall_after(wall)):
        due = first_instant(wall, zone)
        if due > second * SECOND:  # Otherwise this is the second pass of a fold.
            return due
    return None


def _wildcard_from(cron: Cron, zone: ZoneInfo, at: int) -> int | None:
    while True:
        here = wall_time(at, zone)
        wall = cron.wall_after(here - _ONE_SECOND)
        if wall is None:
            return None
        first, second = possible_instants(wall, zone)
        _, again = possible_instants(here, zone)
        if again > at:
            # In a fold's first pass, earlier wall times are still to come.
            change = change_between(at, again, zone)
            if not first < change or first > second:
                at = change
                continue
        if first <= second:
            return first if first >= at else second
        at = change_between(second, first, zone)
