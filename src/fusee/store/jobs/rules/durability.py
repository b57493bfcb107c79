"""Durable functions: a job that waits is only rows, and its children's ends are its own news.

store/jobs/durable/ explains the waits. This rule tells them of the moves that concern them.
"""

from collections.abc import Sequence

from fusee.model import states
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Attempt, Claim
from fusee.model.jobs.steps import WAIT_REASONS, StepStatus
from fusee.model.states import EndReason, WaitReason
from fusee.store.jobs import attempts as attempt_rows
from fusee.store.jobs import gate_lines
from fusee.store.jobs.change import BATCH, ROUND_COST, Change
from fusee.store.jobs.durable import children, steps, waits
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.rules.base import Rule
from fusee.store.jobs.transitions import Locked
from fusee.store.todo import Todo, TodoKind


class Durability(Rule):
    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._to_review: set[int] = set()
        self._cancelled: set[int] = set()  # their children have to follow

    def on_claim(self, claims: Sequence[Claim]) -> None:
        if resumed := [claim for claim in claims if claim.resumes]:
            steps.send_along(self.db, resumed)
            attempt_rows.send_output_along(self.db, resumed)

    def on_outcomes(self, attempts: Sequence[Attempt]) -> None:
        resumed = [attempt for attempt in attempts if attempt.claim.resumes]
        began = attempt_rows.first_starts(self.db, [attempt.claim for attempt in resumed])
        for attempt in resumed:
            if attempt.started and attempt.claim.id in began:  # The clock may have stepped back.
                attempt.started = min(began[attempt.claim.id], attempt.started)
        failed = [one for one in resumed if one.outcome and one.outcome.kind in kinds.FAILURES]
        gate_lines.leave_front(self.db, [one.claim.id for one in failed if one.claim.gate])
        for attempt in attempts:
            if attempt.outcome and (key := attempt.outcome.failed_step) is not None:
                steps.set_status(self.db, attempt.claim.id, key, StepStatus.FATAL)

    def on_suspend(self, attempts: Sequence[Attempt]) -> None:
        waits.suspend(self.change, attempts)

    def on_release(self, jobs: Sequence[Job]) -> None:
        if sleepers := _waiting_for(jobs, [WaitReason.SLEEP]):
            waits.end_sleeps(self.change, sleepers)

    def on_leave(self, jobs: Sequence[Job]) -> None:
        self._to_review.update([job.parent for job in jobs if job.parent])

    def on_give_up(self, jobs: Sequence[Job], reason: EndReason) -> None:
        if waiting := _waiting_for(jobs, WAIT_REASONS):
            gates = waits.kept_gates(self.change, waiting)
            self.change.todos += [Todo(TodoKind.OPEN_GATE, gate) for gate in gates]
            waits.forget(self.change, waiting)
        if reason.state == states.CANCELLED:
            self._cancelled.update([job.id for job in jobs])

    def on_todos(self, todos: Sequence[Todo]) -> None:
        for todo in todos:
            if todo.kind == TodoKind.REVIEW_WAITS:
                self._to_review.add(todo.subject)
            elif todo.kind == TodoKind.CANCEL_CHILDREN:
                self._cancelled.add(todo.subject)

    def flush(self) -> None:
        change = self.change
        if self._cancelled:  # Most have no steps, and must not be left as todos.
            self._cancelled = steps.having_any(self.db, list(self._cancelled))
        while (self._cancelled or self._to_review) and change.budget > 0:
            change.budget -= ROUND_COST
            if parents := _take(self._cancelled):
                if children.cancel(
                    change, self._still_cancelled(parents), "its parent was cancelled"
                ):
                    self._cancelled.update(parents)
            else:
                waits.review(change, _take(self._to_review))

    def _still_cancelled(self, ids: list[int]) -> list[int]:
        sql = (
            f"SELECT id FROM fusee_history NOT INDEXED WHERE id IN ? AND state = {states.CANCELLED}"
        )
        return self.db.column(sql, ids)

    def unflushed(self) -> list[Todo]:
        return [
            *(Todo(TodoKind.CANCEL_CHILDREN, job) for job in self._cancelled),
            *(Todo(TodoKind.REVIEW_WAITS, job) for job in self._to_review),
        ]


def _take(ids: set[int]) -> list[int]:
    batch = sorted(ids)[:BATCH]
    ids.difference_update(batch)
    return batch


def _waiting_for(jobs: Sequence[Job], reasons: Sequence[WaitReason]) -> list[int]:
    return [job.id for job in jobs if isinstance(job, Locked) and job.wait_reason in reasons]
