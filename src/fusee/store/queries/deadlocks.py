"""Finds running jobs that wait in `result()` for jobs which cannot start until they have ended.

A waiting job keeps its places, under a limit for example, so several may fill a limit together, and
one may wait through others. Each notes in its row what it waits for. No snapshot is needed to read
those notes: a job whose awaited job is found unfinished later has been waiting all the while.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fusee.model.states import BLOCKED, WaitReason
from fusee.store.catalog import Catalog, Terms
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import RUNNING_JOBS
from fusee.store.queries import holdups


class _Job(NamedTuple):
    id: int
    task: str
    options: str | None
    state: int
    wait_reason: int | None
    gate: int | None
    limit_key: int | None
    unique_key: str | None
    awaits: int | None


_COLUMNS = ", ".join(_Job._fields)


class _Obstacle(NamedTuple):
    """A job cannot go on while `enough` of these jobs cannot."""

    jobs: list[int]
    enough: int = 1
    place: str = ""  # what they hold, unless the job waits for their end


class Deadlock(NamedTuple):
    """One of its links: a job that needs a place, and the waiting jobs that hold it."""

    job: int
    task: str
    place: str
    holders: list[int]


def find(db: Session, app: str, waiter: int, awaited: int) -> Deadlock | None:
    """The deadlock that this job must end. Of those in one, only the youngest gets it."""
    graph = _Graph(db, app)
    if waiter not in graph.waiters:
        return None
    graph.waiters[waiter] = graph.waiters[waiter]._replace(awaits=awaited)  # It may have several.
    graph.explore(waiter)
    stuck = graph.stuck()
    behind = _reachable(stuck, waiter)
    if waiter not in behind or waiter != max(graph.waiters.keys() & behind):
        return None
    for job in behind:
        for obstacle in stuck[job]:
            if obstacle.place:
                return Deadlock(job, graph.jobs[job].task, obstacle.place, obstacle.jobs)
    return Deadlock(awaited, graph.jobs[awaited].task, "", [waiter])


def _reachable(stuck: dict[int, list[_Obstacle]], first: int) -> list[int]:
    """The nearest come first. `first` is among them only if it is part of a circle."""
    found: dict[int, None] = {}
    unread = [first]
    for job in unread:
        for obstacle in stuck.get(job, ()):
            further = [other for other in obstacle.jobs if other not in found]
            found |= dict.fromkeys(further)
            unread += further
    return list(found)


class _Graph:
    def __init__(self, db: Session, app: str) -> None:
        self._db = db
        self._catalog = Catalog(app)
        sql = f"SELECT {_COLUMNS} {RUNNING_JOBS} AND awaits IS NOT NULL AND awaits_in = attempt"
        self.waiters = {job.id: job for job in map(_Job._make, db.query(sql, app))}
        self.jobs: dict[int, _Job] = {}
        self._obstacles: dict[int, list[_Obstacle]] = {}

    def explore(self, first: int) -> None:
        unread = [first]
        while unread:
            if (id := unread.pop()) not in self.jobs and (job := self._read(id)):
                own = [one for one in self._obstacles_of(job) if len(one.jobs) >= one.enough]
                self.jobs[id], self._obstacles[id] = job, own
                unread += [other for obstacle in own for other in obstacle.jobs]

    def stuck(self) -> dict[int, list[_Obstacle]]:
        """The jobs that can never go on, each with the obstacles that will never clear."""
        stuck = self._obstacles
        while True:
            remaining: dict[int, list[_Obstacle]] = {}
            for job, obstacles in stuck.items():
                for obstacle in obstacles:
                    jobs = [other for other in obstacle.jobs if other in stuck]
                    if len(jobs) >= obstacle.enough:
                        remaining.setdefault(job, []).append(obstacle._replace(jobs=jobs))
            if len(remaining) == len(stuck):
                return remaining
            stuck = remaining

    def _read(self, id: int) -> _Job | None:
        if id in self.waiters:
            return self.waiters[id]
        rows = self._db.query(f"SELECT {_COLUMNS} FROM fusee_job WHERE id = ?", id)
        return next(map(_Job._make, rows), None)

    def _terms(self, job: _Job) -> Terms:
        return self._catalog.terms(self._db, job.task, job.options)

    def _obstacles_of(self, job: _Job) -> Iterator[_Obstacle]:
        if job.id in self.waiters and job.awaits:
            yield _Obstacle([job.awaits])
        elif job.state == BLOCKED and job.wait_reason in holdups.FOR_OTHER_JOBS:
            if needed := holdups.first_needed(self._db, job.id, job.wait_reason):
                yield _Obstacle([needed])
        elif job.state == BLOCKED and job.wait_reason != WaitReason.SIGNAL:
            yield from self._places_needed_by(job)

    def _places_needed_by(self, job: _Job) -> Iterator[_Obstacle]:
        """All of them, and not only the one that it is blocked at for now."""
        terms, waiters = self._terms(job), self.waiters.values()
        if terms.gate and terms.gate.limit:
            gate = job.gate or terms.gate.id(self._catalog.app, terms.key_of(job.limit_key))
            holders = [one.id for one in waiters if one.gate == gate]
            place = f"a place under its limit of {terms.gate.limit}"
            yield _Obstacle(holders, terms.gate.limit, place)
        for resource in terms.resources:
            if resource.limit:
                holders = [one.id for one in waiters if resource in self._terms(one).resources]
                yield _Obstacle(holders, resource.limit, f"the resource {resource.name!r}")
        if terms.flow.is_ordered:
            holders = [
                one.id
                for one in waiters
                if (one.task, one.limit_key) == (job.task, job.limit_key)
                and self._terms(one).flow.is_ordered
            ]
            yield _Obstacle(holders, place="the first place in its order")
        if job.unique_key:
            holders = [one.id for one in waiters if one.unique_key == job.unique_key]
            yield _Obstacle(holders, place="its unique key")
