"""`after=`, chains and groups: a job waits until the jobs that it needs are done.

The jobs that wait for the same others, its *dependents*, stand behind one *barrier*, which has a
row for each job that it *needs*. Two steps carry a change along, each in batches:

1. A job has finished or was revived, so the needs that name it get a new status.
2. A barrier's needs have changed, so its dependents are released, cancelled or revived.

Each step looks at how things stand and not at what happened, so it may be repeated, and what one
transaction has no budget for is left to the next as a todo.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import IntEnum, unique
from itertools import islice

from fusee.model import states
from fusee.model.states import EndReason, WaitReason
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import transitions
from fusee.store.jobs.change import BATCH, ROUND_COST, Change
from fusee.store.jobs.hooks import Ending, Job
from fusee.store.jobs.rules.base import Rule
from fusee.store.todo import Todo, TodoKind


@unique
class Need(IntEnum):
    """A barrier stands as the highest of its needs does. The numbers are part of the format."""

    MET = 0
    UNMET = 1
    BROKEN = 2  # the job has failed or was cancelled
    UNKNOWN = 3  # nobody has looked the job up yet


@unique
class Dependent(IntEnum):
    WAITING = 0
    PASSED = 1  # or it has ended for a reason of its own
    CANCELLED = 2  # by its barrier, and so it comes back when that is mended


PRUNED_BARRIER = 0  # stands for the barrier of an old job whose inputs may have been pruned
_NEEDS_OF_JOB = "FROM fusee_need INDEXED BY fusee_need_job"
_NEEDS_OF_BARRIER = "FROM fusee_need INDEXED BY fusee_need_barrier"


class Dependencies(Rule):
    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._jobs: dict[int, Need] = {}  # for step 1; UNKNOWN where the job must be looked up
        self._barriers: set[int] = set()  # for step 2

    def on_finish(self, ids: Sequence[int], reason: EndReason) -> None:
        if reason.is_followed or reason in (EndReason.DUPLICATE, EndReason.REPLACED):
            self._note(ids, Need.UNKNOWN)  # the lookup finds the job that does its work
        else:
            self._note(ids, Need.MET if reason.state == states.DONE else Need.BROKEN)

    def on_revive(self, jobs: Sequence[Job]) -> None:
        self._note([job.id for job in jobs], Need.UNMET)
        if barriers := barriers_of(self.db, [job.id for job in jobs]):
            self._mark(list(barriers), Dependent.WAITING)
            dependents = [job for job in jobs if job.id in barriers]
            transitions.block(self.change, dependents, WaitReason.DEPENDENCIES)
            self._barriers.update(barriers.values())

    def _note(self, ids: Sequence[int], status: Need) -> None:
        sql = f"SELECT 1 {_NEEDS_OF_JOB} WHERE job BETWEEN ? AND ? LIMIT 1"
        if self.db.query(sql, min(ids), max(ids)):  # most jobs are needed by none
            self._jobs.update(dict.fromkeys(ids, status))

    def on_todos(self, todos: Sequence[Todo]) -> None:
        for todo in todos:
            if todo.kind == TodoKind.UPDATE_NEEDS:
                self._jobs[todo.subject] = Need.UNKNOWN
            elif todo.kind == TodoKind.SETTLE_BARRIER:
                self._barriers.add(todo.subject)

    def flush(self) -> None:
        while (self._jobs or self._barriers) and self.change.budget > 0:
            self.change.budget -= ROUND_COST
            if self._jobs:
                self._update_needs()
            if self._barriers:
                self._move_dependents()

    def unflushed(self) -> list[Todo]:
        return [
            *(Todo(TodoKind.UPDATE_NEEDS, job) for job in self._jobs),
            *(Todo(TodoKind.SETTLE_BARRIER, barrier) for barrier in self._barriers),
        ]

    # Step 1.

    def _update_needs(self) -> None:
        jobs = {job: self._jobs.pop(job) for job in list(islice(self._jobs, 2 * BATCH))}
        statuses, heirs = self._look_up([job for job in jobs if jobs[job] is Need.UNKNOWN])
        by_status = defaultdict(list)
        for job, status in (jobs | statuses).items():
            by_status[status].append(job)
        for status, ids in by_status.items():
            stale = [Need.UNMET, Need.BROKEN, Need.UNKNOWN]
            if status is not Need.UNKNOWN:
                stale = [other for other in Need if other is not status]
            # Read first and changed by id: an UPDATE that searched would wait, on MySQL, for the
            # needs that a caller has inserted and not yet committed.
            rows = self.db.query(
                f"SELECT id, job, barrier {_NEEDS_OF_JOB} WHERE job IN ? AND status IN ? "
                f"LIMIT {BATCH}",
                ids,
                list(map(int, stale)),
            )
            updates = [(need, heirs.get(job, job), int(status)) for need, job, _ in rows]
            self.db.update("fusee_need", ["id", "job", "status"], updates)
            self._barriers.update(barrier for _, _, barrier in rows)
            self._jobs.update({heirs[job]: Need.UNKNOWN for _, job, _ in rows if job in heirs})
            self.change.budget -= len(rows)
            if len(rows) == BATCH:
                self._jobs.update(dict.fromkeys(ids, Need.UNKNOWN))

    def _look_up(self, ids: list[int]) -> tuple[dict[int, Need], dict[int, int]]:
        """How each job stands; and for those whose work another job does, that job.

        The rows are locked, so each job either has finished before this looks, or finds the needs
        that name it when it does.
        """
        statuses: dict[int, Need] = {}
        heirs: dict[int, int] = {}
        if not ids:
            return statuses, heirs
        unfinished = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE"
        statuses |= dict.fromkeys(self.db.column(unfinished, ids), Need.UNMET)
        for job, state, heir in self.db.query(
            "SELECT id, state, replaced_by FROM fusee_history NOT INDEXED WHERE id IN ? "
            "ORDER BY id FOR UPDATE",
            [job for job in ids if job not in statuses],
        ):
            if state == states.DONE:
                statuses[job] = Need.MET
            elif heir is None:
                statuses[job] = Need.BROKEN
            else:
                statuses[job], heirs[job] = Need.UNKNOWN, heir
        if missing := [job for job in ids if job not in statuses]:
            statuses |= dict.fromkeys(missing, Need.BROKEN)  # pruned, unless it was just revived
            statuses |= dict.fromkeys(self.db.column(unfinished, missing), Need.UNMET)
        return statuses, heirs

    # Step 2.

    def _move_dependents(self) -> None:
        barriers = sorted(self._barriers)[:BATCH]
        self._barriers.difference_update(barriers)
        source = "FROM fusee_barrier b NOT INDEXED WHERE id IN ?"
        if self.db.dialect.is_server:
            # Of two nodes that finish a barrier's last two needs, the later then sees both.
            self.db.query(f"SELECT id {source} ORDER BY id FOR UPDATE", barriers)
        highest = f"SELECT status {_NEEDS_OF_BARRIER} WHERE barrier = b.id ORDER BY status DESC"
        by_status = defaultdict(list)
        for barrier, status in self.db.query(f"SELECT id, ({highest} LIMIT 1) {source}", barriers):
            by_status[status].append(barrier)
        if broken := by_status[Need.BROKEN]:
            self._cancel(self._take(broken, [Dependent.WAITING]))
        if unmet := by_status[Need.UNMET]:
            self._revive(self._take(unmet, [Dependent.CANCELLED]))
        if met := by_status[Need.MET]:
            passing = self._take(met, [Dependent.WAITING, Dependent.CANCELLED])
            blocked = self._still_blocked(passing)
            transitions.release_when_due(self.change, blocked)
            self._revive(passing.keys() - {job.id for job in blocked})

    def _take(self, barriers: list[int], statuses: list[Dependent]) -> dict[int, int]:
        """A batch of their dependents, each with its barrier. These count as passed from now on."""
        rows = self.db.query(
            "SELECT job, barrier FROM fusee_dependent INDEXED BY fusee_dependent_barrier "
            f"WHERE barrier IN ? AND status IN ? LIMIT {BATCH}",
            barriers,
            list(map(int, statuses)),
        )
        self._mark([job for job, _ in rows], Dependent.PASSED)
        self.change.budget -= len(rows)
        if len(rows) == BATCH:
            self._barriers.update(barriers)
        return dict(rows)

    def _mark(self, ids: list[int], status: Dependent) -> None:
        if ids:
            sql = "UPDATE fusee_dependent NOT INDEXED SET status = ? WHERE job IN ?"
            self.db.send(sql, int(status), ids)

    def _still_blocked(self, ids: Collection[int]) -> list[transitions.Locked]:
        jobs = transitions.lock(self.change, list(ids))
        return [job for job in jobs if job.wait_reason == WaitReason.DEPENDENCIES]

    def _cancel(self, barrier_of: dict[int, int]) -> None:
        if not (jobs := self._still_blocked(barrier_of)):
            return
        self._mark([job.id for job in jobs], Dependent.CANCELLED)
        sql = (
            f"SELECT barrier, min(job) {_NEEDS_OF_BARRIER} "
            f"WHERE barrier IN ? AND status = {Need.BROKEN:d} GROUP BY barrier"
        )
        causes = dict(self.db.query(sql, list(set(barrier_of.values()))))
        endings = [Ending(job, _broken_by(causes.get(barrier_of[job.id]))) for job in jobs]
        transitions.end_each(self.change, endings, EndReason.DEPENDENCY_FAILED)

    def _revive(self, ids: Collection[int]) -> None:
        if ids:
            cancelled = cancelled_by_need(self.db, list(ids))
            transitions.revive(self.change, sorted(cancelled), keep_time=True)


def _broken_by(job: int | None) -> str:
    return f"it waited for {f'job {job}' if job else 'a job'}, which failed or was cancelled"


def barriers_of(db: Session, ids: list[int]) -> dict[int, int]:
    """For each of the jobs that waits or has waited for others, its barrier."""
    return dict(db.query("SELECT job, barrier FROM fusee_dependent WHERE job IN ?", ids))


def cancelled_by_need(db: Session, ids: list[int]) -> set[int]:
    """Those of the finished jobs that ended only because of a job that they need. It locks them."""
    sql = (
        "SELECT id FROM fusee_history NOT INDEXED WHERE id IN ? "
        f"AND end_reason = {EndReason.DEPENDENCY_FAILED:d} ORDER BY id FOR UPDATE"
    )
    return set(db.column(sql, ids))


def without_inputs(db: Session, ids: list[int]) -> set[int]:
    """Those of the finished jobs that have outlasted what they waited for."""
    return {job for job, barrier in barriers_of(db, ids).items() if barrier == PRUNED_BARRIER}


def broken_needs(db: Session, ids: list[int]) -> dict[int, list[int]]:
    """For each of the jobs that has any, the jobs that it needs and that did not succeed."""
    barriers = barriers_of(db, ids)
    broken = defaultdict(list)
    sql = f"SELECT barrier, job {_NEEDS_OF_BARRIER} WHERE barrier IN ? AND status = {Need.BROKEN:d}"
    for barrier, job in db.query(sql, list(set(barriers.values()))) if barriers else ():
        broken[barrier].append(job)
    return {job: broken[barrier] for job, barrier in barriers.items() if barrier in broken}


def first_failure(db: Session, job: int) -> int:
    """The job, however far back, whose own end cancelled this one."""
    while needs := broken_needs(db, [job]):
        job = min(needs[job])
    return job
