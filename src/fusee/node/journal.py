"""The node's log: what started, ended or was skipped, and why.

At tens of thousands of jobs a second nobody can read a line for each, so past a rate the lines
are counted instead. The history in the database always has every job.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fusee.model import states
from fusee.model.declarations.tasks import job_options
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Streak
from fusee.model.jobs.settle import Settled
from fusee.model.schedules.due import BACKOFF, OVERLAP
from fusee.model.schedules.plans import is_loop
from fusee.model.states import WaitReason
from fusee.model.text.cleaning import first_line, printable
from fusee.store.jobs.change import Change, Event
from fusee.store.jobs.outcomes import BULK
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

log = logging.getLogger("fusee")
_LINES_PER_SECOND = 50  # Each sort of line has this budget.
_WARNING_EVENTS = ("failed", "halted", "node died", "malformed", "missed", "clock")
_WAITS = {
    WaitReason.SLEEP: "sleeps",
    WaitReason.SIGNAL: "waits for a signal",
    WaitReason.CHILDREN: "waits for its children",
}


class _Budget:
    def __init__(self) -> None:
        self.since = 0.0
        self.used: Counter[str] = Counter()

    def take(self, sort: str, count: int = 1) -> int:
        """How many of these lines may be written."""
        if not self.used:
            self.since = time.monotonic()
        self.used[sort] += count
        return max(0, min(count, _LINES_PER_SECOND - (self.used[sort] - count)))


class _SkipLine(NamedTuple):
    """The last line about a schedule's skipped times."""

    skipping_since: int
    written: int


_budget = _Budget()
_skip_lines: dict[str, _SkipLine] = {}


def say(message: str, level: int = logging.INFO, **fields: object) -> None:
    """`fields` go to handlers that write structured logs, as `record.fusee`."""
    log.log(level, "%s", printable(message), extra={"fusee": fields})


def warn(message: str, **fields: object) -> None:
    say(message, logging.WARNING, **fields)


def flush(*, force: bool = False) -> None:
    if _budget.used and (force or time.monotonic() - _budget.since >= 1):
        more = [
            f"{count - _LINES_PER_SECOND:,} more {sort}"
            for sort, count in _budget.used.items()
            if count > _LINES_PER_SECOND
        ]
        _budget.used.clear()
        if more:
            say(f"... and {', '.join(more)}")


def turn(streaks: Iterable[Streak], change: Change, started: Sequence[Claim]) -> None:
    for streak in streaks:
        if len(streak.claims) >= BULK:  # The jobs of a shorter streak are among the settled.
            _streak(streak)
    for settled in change.settled:
        ended(settled)
    events(change.events)
    _started(started)


class Starts:
    """The "started" lines of a process that runs its jobs one after another.

    A job that waits in a slice may be handed back, so it gets its line only once it has begun.
    """

    def __init__(self, logged: Claim | None = None) -> None:
        self.logged = logged  # the last job that got its line while it was running

    def note_running(self, claim: Claim) -> None:
        if claim is not self.logged:
            self.logged = claim
            _started([claim])

    def note_ended(self, claims: Sequence[Claim]) -> None:
        if unlogged := [claim for claim in claims if claim is not self.logged]:
            _started(unlogged)


def _started(claims: Sequence[Claim]) -> None:
    for claim in claims[: _budget.take("started", len(claims))]:
        # A loop starts all the time, which is no news.
        is_of_loop = claim.schedule and is_loop(job_options({}, claim.options))
        if not is_of_loop and not claim.keys_only:
            again = f" (attempt {claim.attempt})" if claim.attempt > 1 else ""
            what = "resumed" if claim.resumes else "started"
            _job(claim, f"{what}{again}", what)


def _streak(done: Streak) -> None:
    for place in range(_budget.take("done", len(done.claims))):
        took = format_duration((done.times[place + 1] - done.starts[place]) / SECOND)
        _job(done.claims[place], f"done in {took}", "done")


def ended(settled: Settled) -> None:
    attempt, outcome, after = settled
    if (
        outcome.kind in (kinds.AGAIN, kinds.KEYED, kinds.RETURNED)
        and after.state not in states.FINISHED
    ):
        return
    if outcome.kind == kinds.UNFIT and after.state not in states.FINISHED:
        if _budget.take("set aside"):
            what = f"waits for code that takes its arguments: {first_line(outcome.error)}"
            _job(attempt.claim, what, "unfit", logging.WARNING)
        return
    sort = "done" if after.state == states.DONE else "ended otherwise"
    if not _budget.take(sort):
        return
    finished = attempt.finished or 0
    took = format_duration(max(0, finished - (attempt.started or 0)) / SECOND)
    why = first_line(after.error)
    wait = format_duration(max(0, after.due - finished) / SECOND)
    when = f"in {wait}" if after.state == states.SCHEDULED else "at once"
    if after.state == states.DONE:
        _job(attempt.claim, f"done in {took}" + (f": {why}" if why else ""), "done")
    elif after.state == states.FAILED:
        _job(attempt.claim, f"failed after {took}: {why}", "failed", logging.ERROR)
    elif after.state == states.CANCELLED:
        _job(attempt.claim, f"cancelled: {why}", "cancelled")
    elif after.wait_reason in _WAITS:
        _job(attempt.claim, _WAITS[after.wait_reason], "waiting")
    elif outcome.kind == kinds.SNOOZED:
        _job(attempt.claim, f"snoozed; runs again {when}", "snoozed")
    else:
        _job(attempt.claim, f"runs again {when}: {why}", "retrying", logging.WARNING)


def _job(claim: Claim, what: str, event: str, level: int = logging.INFO) -> None:
    say(f"job {claim.id} {claim.task} {what}", level, event=event, job=claim.id, task=claim.task)


def events(recorded: Iterable[Event]) -> None:
    for event in recorded:
        # A failed job has a line of its own.
        if event.kind != "failed" and not _is_repeat(event) and _budget.take("events"):
            subject = f"schedule {event.subject}: " if event.subject else ""
            times = f" ({event.times:,} times)" if event.times > 1 else ""
            level = logging.WARNING if event.kind in _WARNING_EVENTS else logging.INFO
            say(
                f"{subject}{event.detail}{times}",
                level,
                event=event.kind,
                schedule=event.subject or None,
            )


def _is_repeat(event: Event) -> bool:
    """Times that are skipped one after another get a line a minute."""
    if event.kind not in (OVERLAP, BACKOFF):
        return False
    last = _skip_lines.get(event.subject)
    if (
        last
        and last.skipping_since == event.first_at
        and event.last_at - last.written < 60 * SECOND
    ):
        return True
    _skip_lines[event.subject] = _SkipLine(event.first_at, event.last_at)
    return False
