"""Decides what a schedule does when its time has come. Time is an input."""

from typing import NamedTuple

from fusee.model import limits
from fusee.model.schedules.plans import Plan
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

OVERLAP, MISSED, BACKOFF = "overlap", "missed", "backoff"
# Under missed="skip" a time still runs for half the gap to the next one, within these seconds, so
# that a restart or the start of a tick loses nothing.
_LEAST_SLACK, _MOST_SLACK = 2.0, 60.0


class Skipped(NamedTuple):
    kind: str
    times: int
    first: int
    last: int
    reason: str


class Firing(NamedTuple):
    runs: list[int]  # a job for each of these due times
    skipped: list[Skipped]
    next_run: int | None


class Busy(NamedTuple):
    """A schedule's unfinished jobs."""

    running: int = 0
    waiting: int = 0
    oldest: int = 0  # job id
    since: int = 0


def fire(name: str, plan: Plan, cursor: int, now: int, busy: Busy, backoff: int) -> Firing:
    if plan.loops:
        return _top_up(name, plan, now, busy, backoff)
    rule, options = plan.rule_for(name), plan.options
    following = rule.next_micros(cursor) if rule else None
    policy = options.get("missed", "once")
    most = limits.CATCH_UP if policy == "all" else 1
    count, times = 1, [cursor]
    if rule and following is not None and following <= now:
        count, times = rule.missed(cursor, now, most + 1)
        following = rule.next_micros(now)
    runs, late = times[-most:], options.get("max_late")
    if late is None and policy == "skip":
        gap = (following - runs[-1]) / SECOND if following else 2 * _MOST_SLACK
        late = min(max(gap / 2, _LEAST_SLACK), _MOST_SLACK)
    if late:
        runs = [due for due in runs if now - due <= late * SECOND]
    skipped = []
    if count > len(runs):
        bound = f" with max_late {format_duration(late)}" if late and "max_late" in options else ""
        reason = (
            f"no node fired it in time ({format_duration((now - cursor) / SECOND)} late), "
            f"and missed is {policy!r}{bound}"
        )
        skipped.append(Skipped(MISSED, count - len(runs), cursor, times[-len(runs) - 1], reason))
    if runs and (held := _held_back(plan, now, busy, backoff)):
        skipped.append(Skipped(held[0], len(runs), runs[0], runs[-1], held[1]))
        runs = []
    return Firing(runs, skipped, following)


def _held_back(plan: Plan, now: int, busy: Busy, backoff: int) -> tuple[str, str] | None:
    if now < backoff:
        wait = format_duration((backoff - now) / SECOND)
        return BACKOFF, f"its last run failed, and it backs off for another {wait}"
    overlap = plan.options.get("overlap", "skip")
    if (overlap == "skip" and busy.oldest) or (overlap == "wait" and busy.waiting):
        doing = "running" if busy.running else "waiting to run"
        age = format_duration(max(0, now - busy.since) / SECOND)
        return OVERLAP, f"job {busy.oldest} is still {doing}, for {age} now"
    return None


def _top_up(name: str, plan: Plan, now: int, busy: Busy, backoff: int) -> Firing:
    """A loop has no times of its own: it keeps `workers` jobs going, and sleeps while it has."""
    start = plan.next_after(name, max(now, backoff))
    if start != now:
        return Firing([], [], start)
    return Firing([now] * (plan.options.get("workers", 1) - busy.running - busy.waiting), [], None)
