"""When a run that is due may really start, given its rule's windows."""

from typing import TYPE_CHECKING, NamedTuple

from fusee.timing.moments import SECOND

if TYPE_CHECKING:
    from fusee.timing.rule import Rule

_LOOK_AHEAD = 5  # seconds
_CLOSING_MINUTE = 60 * SECOND
_MOST_OPENINGS = 100  # only a clock change can make one turn out to be closed


class Window(NamedTuple):
    opens: int  # now, if it is open
    open_until: int | None = None  # it is open at least until then; None if it never closes


def has_windows(rule: "Rule | None") -> bool:
    """`days` alone only chooses times, as the weekday of a cron line does."""
    return rule is not None and bool(rule.hours.between or rule.hours.unless_between)


def next_window(rule: "Rule | None", due: int, now: int) -> Window | None:
    """For the run that was due at `due`. None if it may never start."""
    if rule is None or not has_windows(rule):
        return Window(now)
    # A window's end counts as inside it, and a run that is due just then cannot start in no time.
    if due <= now < due + _CLOSING_MINUTE and rule.allows(due) and not rule.allows(due + 1):
        return Window(now, due + _CLOSING_MINUTE)
    if rule.allows(now):
        return Window(now, _open_until(rule, now))
    moment = now
    for _ in range(_MOST_OPENINGS):
        opening = rule.hours.reopens(moment - rule.offset, rule.zone)
        if opening is None:
            break
        moment = opening + rule.offset
        if rule.allows(moment):
            return Window(moment)
    return None


def _open_until(rule: "Rule", now: int) -> int:
    """Windows begin and end on whole seconds, so it is enough to look just after each."""
    first = now - (now - rule.offset) % SECOND + SECOND
    seconds = range(first, first + _LOOK_AHEAD * SECOND, SECOND)
    return next((second for second in seconds if not rule.allows(second + 1)), seconds[-1]) - 1
