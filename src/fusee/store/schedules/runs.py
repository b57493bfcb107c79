"""What the end of a run does to its schedule: streaks of failures, back-off and halts."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from fusee.model import limits, states
from fusee.model.declarations.retry import Fibonacci
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Attempt, Outcome, Streak
from fusee.model.jobs.settle import Settled, Standing
from fusee.model.schedules.due import CONDITION
from fusee.model.states import EndReason, WaitReason
from fusee.model.text.cleaning import first_line, storable
from fusee.store.jobs import outcomes
from fusee.store.jobs.change import Change
from fusee.store.jobs.rules import overlap
from fusee.store.schedules import firing, schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.moments import SECOND

_BACKOFF = Fibonacci(cap=600)
_COLUMNS = (
    *("halted", "next_run", "aimed", "failures", "backoff", "reason"),
    *("last_job", "last_run", "last_end", "last_success", "recent_jobs"),
)


def record(
    change: Change, owner: int, attempts: Sequence[Attempt], streaks: Sequence[Streak] = ()
) -> list[Settled]:
    """Records outcomes, for their jobs and for the schedules that made some of those."""
    # Schedules are locked before their jobs, here as everywhere.
    ids = {one.claim.schedule for one in attempts if one.outcome and one.claim.schedule}
    rows = {row.id: row for row in schedule_rows.locked(change.db, sorted(ids))}
    data_names = {row.id: row.name for row in rows.values() if row.is_data}
    if data_names:  # the claims that were taken from a dead node lack them
        for one in attempts:
            one.claim.data_schedule = data_names.get(one.claim.schedule or 0)
    were_halted = {row.id for row in rows.values() if row.halted}

    def amend(settled: Settled) -> Standing:
        row = rows.get(settled.attempt.claim.schedule or 0)
        return _observe(change, row, settled) if row else settled.after

    settled = outcomes.record(change, owner, attempts, streaks, amend)
    schedule_rows.save(change.db, rows.values(), _COLUMNS)
    for row in rows.values():
        if row.halted and row.id not in were_halted:
            firing.withdraw_waiting(change, row, "its schedule has halted")
    overlap.release(change, list(data_names))
    return settled


def _observe(change: Change, row: ScheduleRow, settled: Settled) -> Standing:
    attempt, outcome, after = settled
    job = attempt.claim.id
    if outcome.kind in kinds.NOT_STARTED or after.resumes:
        return after
    if outcome.kind == kinds.SKIPPED:
        change.note(row.name, CONDITION, f"skipped: {outcome.error}", job)
        return after
    if _retry_is_too_late(row, settled):
        cause, newline, rest = (after.error or "").partition("\n")
        error = f"{cause} (a retry would be later than max_late allows){newline}{rest}"
        after = replace(after, due=attempt.claim.due).ended(EndReason.RETRIES_SPENT, error)
    row.last_job, row.last_run, row.last_end = job, attempt.started, attempt.finished
    if row.is_data:
        row.remember_run(job)
    if after.state == states.DONE or outcome.kind == kinds.AGAIN:
        _succeeded(change, row, job)
    elif after.state == states.FAILED:
        _failed(change, row, job, outcome, first_line(after.error))
    elif after.state == states.CANCELLED:
        change.note(row.name, "cancelled", f"job {job}: {first_line(after.error)}", job)
    return _loop_on(change, row, settled._replace(after=after)) if row.plan.loops else after


def _retry_is_too_late(row: ScheduleRow, settled: Settled) -> bool:
    """The run has then failed, which must count, and not merely been dropped."""
    claim, after = settled.attempt.claim, settled.after
    if after.wait_reason is not WaitReason.RETRY or claim.by_hand:
        return False
    latest = row.plan.latest_start(claim.slot or 0)
    return latest is not None and after.due > latest


def _loop_on(change: Change, row: ScheduleRow, settled: Settled) -> Standing:
    """One job serves a loop's worker until the loop is switched off, changed or closed."""
    attempt, outcome, after = settled
    plan, now = row.plan, change.now
    idle = int(plan.options["idle"] * SECOND)
    if after.end_reason:
        pause = idle if after.state == states.FAILED else 0
        row.aim(now, after=now + max(pause, SECOND // 10))
    elif outcome.kind == kinds.AGAIN:
        counted = replace(after, attempt=after.attempt + 1)
        is_unchanged = attempt.claim.options == plan.job_options
        if is_unchanged and row.active and plan.next_after(row.name, after.due) == after.due:
            return counted if attempt.output else after  # else the next burst overwrites it
        row.aim(now, after=now + idle if outcome.delay else now)
        return counted.ended(EndReason.SUCCEEDED, None)
    return after


def _succeeded(change: Change, row: ScheduleRow, job: int) -> None:
    row.last_success = change.now
    if row.failures and not row.halted:
        change.note(row.name, "recovered", f"job {job} succeeded after {row.failures} failed", job)
        row.failures, row.backoff, row.reason = 0, 0, None


def _failed(change: Change, row: ScheduleRow, job: int, outcome: Outcome, error: str) -> None:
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
