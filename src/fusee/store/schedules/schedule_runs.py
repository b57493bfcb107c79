"""What the end of a run does to its schedule: streaks, back-off and halts."""

import math
from collections.abc import Iterable

from fusee.model import limits, states
from fusee.model import outcome as kinds
from fusee.model.outcome import Attempt, Outcome
from fusee.model.retry import Fibonacci
from fusee.model.settle import Standing
from fusee.model.text import first_line, storable
from fusee.store.change import Change
from fusee.store.jobs import control
from fusee.store.schedules import firing, schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.moments import SECOND

_BACKOFF = Fibonacci(cap=600)
_COLUMNS = (
    *("halted", "next_run", "failures", "backoff", "reason"),
    *("last_job", "last_run", "last_end", "last_success"),
)


class Watched:
    def __init__(self, row: ScheduleRow) -> None:
        self.row = row
        self.was_halted = row.halted

    def observe(
        self, change: Change, attempt: Attempt, outcome: Outcome, after: Standing
    ) -> Standing:
        row, job = self.row, attempt.claim.id
        if outcome.kind in (kinds.RETURNED, kinds.KEYED):
            return after
        if outcome.kind == kinds.SKIPPED:
            change.note(row.name, "condition", f"skipped: {outcome.error}", job)
            return after
        row.last_job, row.last_run, row.last_end = job, attempt.started, attempt.finished
        if after.state == states.DONE or outcome.kind == kinds.AGAIN:
            self._succeeded(change, job)
        elif after.state == states.FAILED:
            self._failed(change, job, outcome, first_line(after.error))
        elif after.state == states.CANCELLED:
            change.note(row.name, "cancelled", f"job {job}: {first_line(after.error)}", job)
        return self._loop_on(change, attempt, outcome, after) if row.plan.loops else after

    def _loop_on(
        self, change: Change, attempt: Attempt, outcome: Outcome, after: Standing
    ) -> Standing:
        """One job serves a loop's worker until the loop is switched off, changed or closed."""
        row, plan, claim = self.row, self.row.plan, attempt.claim
        idle = int(plan.options["idle"] * SECOND)
        if after.state in states.FINISHED:
            row.aim(change.now + max(idle * (after.state == states.FAILED), SECOND // 10))
        elif outcome.kind == kinds.AGAIN:
            counted = after._replace(attempt=after.attempt + 1)
            same = (claim.options, claim.gate) == (plan.job_options, row.gate)
            if same and row.active and plan.next_after(row.name, after.due) == after.due:
                return counted if attempt.output else after  # else the next burst overwrites it
            row.aim(change.now + idle * bool(outcome.delay))
            return counted._replace(state=states.DONE)
        return after

    def _succeeded(self, change: Change, job: int) -> None:
        row = self.row
        row.last_success = change.now
        if row.failures and not row.halted:
            change.note(
                row.name, "recovered", f"job {job} succeeded after {row.failures} failed", job
            )
            row.failures, row.backoff, row.reason = 0, 0, None

    def _failed(self, change: Change, job: int, outcome: Outcome, error: str) -> None:
        row = self.row
        policy = row.plan.options.get("on_error", "backoff")
        row.failures += 1
        row.reason = storable(f"job {job} failed: {error}", limits.NOTE)
        change.note(row.name, "failed", row.reason, job)
        if outcome.halt or policy == "halt":
            row.halted, row.next_run = 1, None
            change.note(row.name, "halted", f"halted until it is switched on: {row.reason}", job)
        elif policy == "backoff":
            # One outage fails all of a loop's workers at once, and is still only one.
            rounds = math.ceil(row.failures / row.plan.options.get("workers", 1))
            row.backoff = change.now + int(_BACKOFF.wait(rounds).total_seconds() * SECOND)


def lock(change: Change, ids: Iterable[int | None]) -> dict[int | None, Watched]:
    """Schedules are locked before their jobs, here as everywhere."""
    wanted = sorted({schedule for schedule in ids if schedule is not None})
    return {row.id: Watched(row) for row in schedule_rows.locked(change.db, wanted)}


def save(change: Change, watched: Iterable[Watched]) -> None:
    watched = list(watched)
    schedule_rows.save(change.db, [one.row for one in watched], _COLUMNS)
    for one in watched:
        if one.row.halted and not one.was_halted:
            waiting = firing.unfinished(change, one.row, waiting_only=True)
            control.cancel(change, waiting, "its schedule has halted")
