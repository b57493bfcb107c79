"""Finds the job that has to run next, if another is ever to finish."""

from typing import NamedTuple

from fusee.model import states
from fusee.model.jobs.lanes import LaneKind
from fusee.model.jobs.steps import StepKind, StepStatus
from fusee.model.states import WaitReason
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.rules.dependencies import Need
from fusee.store.queries import step_queries

FOR_OTHER_JOBS = (WaitReason.CHILDREN, WaitReason.DEPENDENCIES)


class Holdup(NamedTuple):
    id: int
    task: str
    state: int
    wait_reason: int | None
    lane_kind: int
    lane_key: int
    gate: int | None


class Trail:
    """From one job through those that it is blocked behind. It is kept between looks, so that the
    end of a long chain is not traced back each time."""

    def __init__(self, app: str) -> None:
        self._app = app
        self._jobs: list[int] = []

    def end(self, db: Session, first: int) -> Holdup | None:
        """The ready or running job at its end. None if that waits for a time or a signal."""
        if self._jobs[:1] != [first]:
            self._jobs = [first]
        jobs, sql = self._jobs, f"SELECT {', '.join(Holdup._fields)} FROM fusee_job WHERE id = ?"
        while True:
            job = next(map(Holdup._make, db.query(sql, jobs[-1])), None)
            if job is None and len(jobs) > 1:
                jobs.pop()
            elif job and job.state in (states.READY, states.RUNNING):
                return None if job.lane_kind == LaneKind.NEW else job
            elif job and (ahead := self._ahead_of(db, job)) and ahead not in jobs:
                jobs.append(ahead)
            else:
                del jobs[max(1, len(jobs) - 1) :]  # Next time, another job may be the one ahead.
                return None

    def _ahead_of(self, db: Session, job: Holdup) -> int | None:
        if job.state != states.BLOCKED or job.wait_reason == WaitReason.SIGNAL:
            return None
        if job.wait_reason in FOR_OTHER_JOBS:
            return first_needed(db, job.id, job.wait_reason)
        ahead: int | None = None
        if job.gate is not None:
            sql = "SELECT id FROM fusee_job INDEXED BY fusee_job_gate WHERE gate = ? AND state = ?"
            ahead = db.value(f"{sql} LIMIT 1", job.gate, states.READY)
        # Every other reason comes down to an earlier job of its task.
        ahead = ahead or db.value(
            f"SELECT id FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} "
            "AND app = ? AND lane_key = ? AND task = ? ORDER BY place, id LIMIT 1",
            *(self._app, job.lane_key, job.task),
        )
        return ahead


def first_needed(db: Session, job: int, reason: int | None) -> int | None:
    """An unfinished job that it waits for, given one of the reasons in `FOR_OTHER_JOBS`."""
    if reason == WaitReason.CHILDREN:
        return _first_child(db, job)
    need: int | None = db.value(
        "SELECT job FROM fusee_need INDEXED BY fusee_need_barrier WHERE barrier = (SELECT "
        f"barrier FROM fusee_dependent WHERE job = ?) AND status = {Need.UNMET:d} LIMIT 1",
        job,
    )
    return need


def _first_child(db: Session, job: int) -> int | None:
    children = [
        child
        for step in step_queries.listed(db, job, step_queries.Ends(steps=100, characters=1))
        if (step.kind, step.status) == (StepKind.CHILDREN, StepStatus.WAITING)
        for child in step.awaited
    ]
    return next(iter(step_queries.unfinished(db, children)), None)
