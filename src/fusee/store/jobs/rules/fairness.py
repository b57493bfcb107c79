"""`fair`: the keys of a task take turns.

Its jobs stand in a lane that names their task, sorted by priority and then by *round*. When a job
becomes due, it gets the round after its key's last one. A key that has no backlog goes right after
the round that is being served, and so ahead of every backlog. A claim then only reads the front of
the lane, as it does for any job.
"""

from collections import defaultdict
from collections.abc import Sequence

from fusee.model.calls import keys
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.store.catalog import Terms
from fusee.store.jobs import latest, transitions
from fusee.store.jobs.change import Change
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.latest import NO_JOB, Latest
from fusee.store.jobs.rules.base import Rule, without
from fusee.store.jobs.transitions import Locked

_ROUNDS = 1 << 33  # Each priority has this many rounds, and the two fill a 64-bit `place`.
_STEP = 2  # from one round of a key to its next, so that there is room between them for a new key


class Fairness(Rule):
    counts_calls = True

    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._placed: set[int] = set()

    def on_arrive(self, jobs: Sequence[Job]) -> None:
        for terms, own in self.change.by_terms(jobs):
            if terms.flow.is_fair:
                self._place(terms, [job.id for job in own if job.id not in self._placed])

    on_release = on_revive = on_arrive

    def on_redeclare(self, jobs: Sequence[Job]) -> None:
        for terms, own in self.change.by_terms(jobs):
            if terms.flow.is_fair:
                locked = transitions.peek(self.change, [job.id for job in own])
                self._place(terms, [job.id for job in locked if job.lane.task is None])

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        """A job in its queue's main lane was enqueued by code that did not know of `fair`."""
        if lane.task is not None:
            return claims
        moved: set[int] = set()
        for terms, own in self.change.by_terms(claims):
            if terms.flow.is_fair:
                moved.update(self._place(terms, [claim.id for claim in own]))
        return without(claims, moved)

    def _place(self, terms: Terms, ids: list[int]) -> list[int]:
        """Gives a round to those of the jobs that wait only for room, and returns them."""
        by_scope = defaultdict(list)
        for job in transitions.lock(self.change, ids):
            if job.waits_for_room and not terms.lacks_keys(job.limit_key, job.unique_key):
                by_scope[job.queue, job.priority or 0].append(job)
        rows = []
        for (queue, priority), jobs in by_scope.items():
            rounds = self._next_rounds(terms, self._scope(terms, queue, priority), jobs)
            for job, number in zip(jobs, rounds, strict=True):
                lane = job.lane._replace(task=job.task)
                rows.append((job.id, number - priority * _ROUNDS, *_own_columns(lane)))
        self.db.update("fusee_job", ["id", "place", "lane_key", "refused_by"], rows)
        placed = [row[0] for row in rows]
        self._placed.update(placed)
        return placed

    def _scope(self, terms: Terms, queue: str | None, priority: int) -> int:
        """Stands for the jobs that take turns with each other."""
        return keys.number_for({"app": self.change.app, "fair": [terms.name, queue, priority]})

    def _next_rounds(self, terms: Terms, scope: int, jobs: list[Locked]) -> list[int]:
        db = self.db
        serving = latest.read(db, [_served_in(scope)]) or latest.lock(
            db, [_served_in(scope)], wait=False
        )
        first_free = 1 + max((row.mark for row in serving.values()), default=0)
        key_of = [scope ^ terms.key_of(job.limit_key) for job in jobs]
        # A node must not wait here, and a key whose row is busy gets at worst a few turns too many.
        rows = latest.lock(db, set(key_of), wait=not self.change.owner)
        sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ?"
        unfinished = set(db.column(sql, [row.job for row in rows.values()]))
        last = {key: row for key, row in rows.items() if row.job in unfinished}
        rounds = []
        for job, key in zip(jobs, key_of, strict=True):
            number = max(first_free, last[key].mark + _STEP) if key in last else first_free
            last[key] = Latest(job.id, number)
            rounds.append(number % _ROUNDS)
        latest.save(db, {key: Latest(last[key].job, last[key].mark % _ROUNDS) for key in rows})
        return rounds

    def on_claim(self, claims: Sequence[Claim]) -> None:
        for terms, own in self.change.by_terms(claims):
            if terms.flow.is_fair:
                sql = "SELECT priority, place FROM fusee_job NOT INDEXED WHERE id = ?"
                [(priority, place)] = self.db.query(sql, own[-1].id)
                served = _served_in(self._scope(terms, own[-1].queue, priority or 0))
                if latest.read(self.db, [served], " FOR UPDATE SKIP LOCKED"):
                    latest.save(self.db, {served: Latest(NO_JOB, place % _ROUNDS)})


def _served_in(scope: int) -> int:
    """The row that has the round being served. No key's row has an id below zero."""
    return -1 - scope


def _own_columns(lane: Lane) -> tuple[int, str]:
    columns = lane.columns
    return columns["lane_key"], columns["refused_by"]
