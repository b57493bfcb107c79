"""Counts jobs by queue and by node. Finished jobs are never counted, only read from tallies."""

from typing import NamedTuple

import msgspec

from fusee.model import states
from fusee.model.tasks import TaskSpec
from fusee.store.change import MINUTE, TOTAL, Tally
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.jobs.claims import READY_ROWS

_BY_STATE = "FROM fusee_job INDEXED BY fusee_job_due WHERE"
_PRIORITIES = 5000  # whose first jobs are read
_SUMS = ", ".join(f"sum({name})" for name in Tally.__struct_fields__)


class Lane(NamedTuple):
    name: str
    jobs: int
    since: int | None  # the earliest due time among the first jobs of each priority
    held: bool  # that job was behind a limit or a rate, and so has waited on purpose


class Place(NamedTuple):
    """Where an unfinished job stands."""

    lane: str
    place: int
    gate: str | None
    failures: int
    expires: int | None
    stop: str | None


def place_of(db: Session, job: int) -> Place | None:
    rows = db.query(f"SELECT {', '.join(Place._fields)} FROM fusee_job WHERE id = ?", job)
    return Place(*rows[0]) if rows else None


def ahead_of(db: Session, app: str, job: int, own: Place) -> int:
    sql = f"SELECT count(*) {READY_ROWS} AND lane = ? AND (place < ? OR (place = ? AND id < ?))"
    return int(db.value(sql, app, own.lane, own.place, own.place, job))


def gate_holders(db: Session, app: str, gate: str, limit: int) -> list[tuple[int, int, int]]:
    """Id, state and since when, of the jobs that have a place at a gate."""
    return db.query(
        "SELECT id, state, COALESCE(started, created) FROM fusee_job INDEXED BY fusee_job_gate "
        f"WHERE gate = ? AND state <= {states.RUNNING} AND app = ? LIMIT ?",
        gate,
        app,
        limit,
    )


def paused_since(db: Session, app: str) -> dict[str, int]:
    return dict(db.query("SELECT name, paused FROM fusee_queue WHERE app = ? AND paused > 0", app))


def named_by_tasks(db: Session, app: str) -> set[str]:
    specs = db.column("SELECT spec FROM fusee_task WHERE app = ? AND spec LIKE ?", app, '%"queue"%')
    return {msgspec.json.decode(s, type=TaskSpec).options.get("queue", "default") for s in specs}


def running_by_node(db: Session, app: str) -> dict[int, int]:
    sql = (
        f"SELECT owner, count(*) {_BY_STATE} {in_state(states.RUNNING)} AND app = ? GROUP BY owner"
    )
    return dict(db.query(sql, app))


def lanes(db: Session, app: str) -> list[Lane]:
    """It reads the index, and one row for each priority."""
    groups = db.query(f"SELECT lane, count(*), min(id) {READY_ROWS} GROUP BY lane, place", app)
    sql = (
        "SELECT id, COALESCE(due, created), gate IS NOT NULL AND schedule IS NULL "
        "FROM fusee_job NOT INDEXED WHERE id IN ?"
    )
    rows = db.query(sql, [first for _, _, first in groups[:_PRIORITIES]])
    # Until it is admitted, a row that another program put into SQLite may hold anything.
    firsts = {job: (due, bool(held)) for job, due, held in rows if isinstance(due, int)}
    found: dict[str, Lane] = {}
    for name, count, first in groups:
        lane = found.get(name) or Lane(str(name), 0, None, False)
        due, held = firsts.get(first, (None, False))
        if due is not None and (lane.since is None or due < lane.since):
            lane = lane._replace(since=due, held=held)
        found[name] = lane._replace(jobs=lane.jobs + count)
    return list(found.values())


def ready_by_queue(db: Session, app: str, lane: str) -> list[tuple[str | None, int]]:
    """For a lane of new jobs, whose name does not tell their queue."""
    sql = f"SELECT queue, count(*) {READY_ROWS} AND lane = ? GROUP BY queue"
    return db.query(sql, app, lane)


def unready(db: Session, app: str) -> list[tuple[str | None, int, int]]:
    """Queue, state and count of the unfinished jobs that are not ready."""
    return [
        (queue, state, count)
        for state in (states.RUNNING, states.SCHEDULED, states.BLOCKED, states.WAITING)
        for queue, count in db.query(
            f"SELECT queue, count(*) {_BY_STATE} {in_state(state)} AND app = ? GROUP BY queue", app
        )
    ]


def recent(db: Session, app: str, since: int) -> dict[str, Tally]:
    """By queue, from the start of the minute that `since` lies in."""
    sql = f"SELECT name, {_SUMS} FROM fusee_tally WHERE app = ? AND minute >= ? GROUP BY name"
    rows = db.query(sql, app, max(TOTAL + 1, since // MINUTE))
    return {name: Tally(*map(int, sums)) for name, *sums in rows}


def totals(db: Session, app: str) -> dict[str, Tally]:
    """By task, since the database was made."""
    columns = ", ".join(Tally.__struct_fields__)
    sql = f"SELECT name, {columns} FROM fusee_tally WHERE app = ? AND minute = {TOTAL}"
    return {name: Tally(*sums) for name, *sums in db.query(sql, app)}
