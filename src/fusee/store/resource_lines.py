"""Who holds resources, and who waits for them.

The holders are counted from the running jobs and what their tasks declare now, so no crash or
deploy can leave a count wrong. The waiters of one task and lane stand in one line.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from fusee.model.jobs.batches import FOLLOWS
from fusee.model.jobs.resources import Rank
from fusee.store.catalog import Catalog
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import RUNNING_JOBS

_LINES = "FROM fusee_waiter w INDEXED BY fusee_waiter_line"
_USER = "options, id, task, COALESCE(priority, 0)"
_HOLDING = f"{RUNNING_JOBS} AND (batch_ends IS NULL OR batch_ends <> {FOLLOWS})"
_BEFORE_ALL = -1


class User(NamedTuple):
    """A job that holds a resource, or waits for it."""

    id: int
    task: str
    priority: int
    since: int
    is_suspended: bool = False  # It keeps its group's place through a durable wait.

    @property
    def rank(self) -> Rank:
        return -self.priority, self.id


def running_by_resource(db: Session, catalog: Catalog) -> dict[str, int]:
    counts: dict[str, int] = defaultdict(int)
    sql = f"SELECT task, options, count(*) {_HOLDING} GROUP BY task, options"
    for task, options, count in db.query(sql, catalog.app):
        for resource in catalog.terms(db, task, options).resources:
            counts[resource.name] += count
    for name, runs in _suspended_runs(db, catalog).items():
        counts[name] += len(runs)
    return counts


def holders(db: Session, catalog: Catalog) -> dict[str, list[User]]:
    """By resource, oldest first."""
    running = db.query(f"SELECT {_USER}, started {_HOLDING}", catalog.app)
    found = _by_resource(db, catalog, running)
    for name, runs in _suspended_runs(db, catalog).items():
        found[name] = sorted(found.get(name, []) + runs)
    return found


def _suspended_runs(db: Session, catalog: Catalog) -> dict[str, list[User]]:
    """By group. A run in a durable wait gives up its other resources, but is still under way."""
    waits = "SELECT job FROM fusee_wait INDEXED BY fusee_wait_gate WHERE gate >= 0 AND app = ?"
    sql = f"SELECT {_USER}, started FROM fusee_job NOT INDEXED WHERE id IN ?"
    found = defaultdict(list)
    if ids := db.column(waits, catalog.app):
        for options, *columns in db.query(sql, ids):
            run = User(*columns)._replace(is_suspended=True)
            if group := catalog.terms(db, run.task, options).group:
                found[group].append(run)
    return found


def waiters(db: Session, catalog: Catalog) -> dict[str, list[User]]:
    """By resource, the first job of each line that waits for it."""
    firsts = [job for _, job in first_waiters(db, catalog.app)]
    return users(db, catalog, firsts)


def tasks_shut_out(db: Session, catalog: Catalog) -> set[str]:
    """Those that wait for a resource which no running job's end will free."""
    kept = _suspended_runs(db, catalog)
    firsts = [job for _, job in first_waiters(db, catalog.app)]
    rows = db.query("SELECT task, options FROM fusee_job NOT INDEXED WHERE id IN ?", firsts)
    return {
        task
        for task, options in rows
        for resource in catalog.terms(db, task, options).resources
        if resource.limit is not None and resource.limit <= len(kept.get(resource.name, ()))
    }


def users(db: Session, catalog: Catalog, waiting: list[int]) -> dict[str, list[User]]:
    sql = f"SELECT {_USER}, COALESCE(due, created) FROM fusee_job NOT INDEXED WHERE id IN ?"
    return _by_resource(db, catalog, db.query(sql, waiting) if waiting else [])


def _by_resource(db: Session, catalog: Catalog, rows: list[Any]) -> dict[str, list[User]]:
    found = defaultdict(list)
    for options, *columns in rows:
        user = User(*columns)
        for resource in catalog.terms(db, user.task, options).resources:
            found[resource.name].append(user)
    return {name: sorted(own) for name, own in found.items()}


def first_waiters(db: Session, app: str) -> Iterator[tuple[int, int]]:
    """Each line with its first job, for one index lookup each."""
    sql = f"SELECT line, job {_LINES} WHERE app = ? AND line > ? ORDER BY line, place, job LIMIT 1"
    line = _BEFORE_ALL
    while rows := db.query(sql, app, line):
        line, job = rows[0]
        yield line, job


class Waiter(NamedTuple):
    rank: Rank
    state: int | None  # It is None if the job is gone.
    wait_reason: int | None

    @property
    def job(self) -> int:
        _, job = self.rank
        return job


def front_of(db: Session, app: str, line: int, count: int) -> list[Waiter]:
    rows = db.query(
        "SELECT COALESCE(j.priority, 0), w.job, j.state, j.wait_reason FROM "
        f"(SELECT job, place {_LINES} WHERE app = ? AND line = ? ORDER BY place, job LIMIT ?) w "
        "LEFT JOIN fusee_job j ON j.id = w.job ORDER BY w.place, w.job",
        *(app, line, count),
    )
    return [Waiter((-priority, job), state, reason) for priority, job, state, reason in rows]


def length_of(db: Session, app: str, line: int) -> int:
    return int(db.value(f"SELECT count(*) {_LINES} WHERE app = ? AND line = ?", app, line))


def enter(db: Session, app: str, lines: dict[int, int]) -> None:
    """Puts each job in its line, at the place that it has in its lane."""
    if lines:
        places = db.query("SELECT id, place FROM fusee_job NOT INDEXED WHERE id IN ?", list(lines))
        rows = [(job, app, lines[job], place) for job, place in places]
        db.upsert("fusee_waiter", ["job", "app", "line", "place"], rows)


def leave(db: Session, ids: Collection[int]) -> None:
    if ids:
        db.delete("fusee_waiter", "job", list(ids))
