"""Decides what a schedule does when its time has come. Time is an input."""

from typing import NamedTuple

from fusee.model import limits
from fusee.model import options as opts
from fusee.model.schedules.plans import Plan
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

OVERLAP, MISSED, BACKOFF = "overlap", "missed", "backoff"
CONDITION = "condition"  # The run itself found that it had nothing to do.
SKIP_EVENTS = (OVERLAP, MISSED, BACKOFF, CONDITION)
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
    runs: list[int]  # Each of these due times gets a job.
    skipped: list[Skipped]
    next_run: int | None


class Busy(NamedTuple):
    """A schedule's unfinished jobs."""

    running: int = 0
    waiting: int = 0
    oldest: int = 0  # This is a job's id, or 0 if there is none.
    since: int = 0

    def in_group(self, group: "Busy") -> "Busy":
        """While a group is full, its schedules count as one."""
        return (self if self.oldest else group)._replace(waiting=self.waiting + group.waiting)


class _Hold(NamedTuple):
    """Why times that are due get no job."""

    kind: str
    reason: str


def fire(name: str, plan: Plan, cursor: int, now: int, busy: Busy, backoff: int) -> Firing:
    """`cursor` is the first time that is due, and `backoff` is when a failure's pause ends."""
    if plan.loops:
        return _top_up(name, plan, now, busy, backoff)
    rule, options = plan.rule_for(name), plan.options
    following = rule.next_micros(cursor) if rule else None
    policy = opts.get(options, "missed")
    most_runs = limits.CATCH_UP if policy == "all" else 1
    count, times = 1, [cursor]
    if rule and following is not None and following <= now:
        count, times = rule.missed(cursor, now, most_runs + 1)
        following = rule.next_micros(now)
    runs = times[-most_runs:]
    max_late = options.get("max_late")
    # A run at boot has no next time to wait for, and maintenance often includes a boot.
    if max_late is None and policy == "skip" and rule:
        gap = (following - runs[-1]) / SECOND if following else 2 * _MOST_SLACK
        max_late = min(max(gap / 2, _LEAST_SLACK), _MOST_SLACK)
    if max_late:
        runs = [due for due in runs if now - due <= max_late * SECOND]
    skipped = []
    if count > len(runs):
        reason = (
            f"no node fired it in time ({format_duration((now - cursor) / SECOND)} late), "
            f"and missed is {policy!r}"
        )
        if options.get("max_late"):
            reason += f" with max_late {format_duration(options['max_late'])}"
        last = times[-len(runs) - 1]
        skipped.append(Skipped(MISSED, count - len(runs), first=cursor, last=last, reason=reason))
    if runs and (hold := _hold_on(plan, now, busy, backoff)):
        skipped.append(
            Skipped(hold.kind, len(runs), first=runs[0], last=runs[-1], reason=hold.reason)
        )
        runs = []
    return Firing(runs, skipped, following)


def _hold_on(plan: Plan, now: int, busy: Busy, backoff: int) -> _Hold | None:
    if now < backoff:
        wait = format_duration((backoff - now) / SECOND)
        return _Hold(BACKOFF, f"its last run failed, and it backs off for another {wait}")
    overlap = opts.get(plan.options, "overlap")
    if (overlap == "skip" and busy.oldest) or (overlap == "wait" and busy.waiting):
        doing = "running" if busy.running else "waiting to run"
        age = format_duration(max(0, now - busy.since) / SECOND)
        return _Hold(OVERLAP, f"job {busy.oldest} is still {doing}, for {age} now")
    return None


def _top_up(name: str, plan: Plan, now: int, busy: Busy, backoff: int) -> Firing:
    """A loop has no times of its own. It is given as many jobs as it lacks of `workers`."""
    start = plan.next_after(name, max(now, backoff))
    if start != now:
        return Firing(runs=[], skipped=[], next_run=start)
    missing = opts.get(plan.options, "workers") - busy.running - busy.waiting
    return Firing(runs=[now] * missing, skipped=[], next_run=None)
