"""Counts jobs by queue and by node. Finished jobs are never counted, only read from tallies."""

from typing import NamedTuple

from fusee.model import states
from fusee.store.change import MINUTE, TOTAL, Tally
from fusee.store.claims import READY_ROWS
from fusee.store.dialects.base import Session
from fusee.store.schema import in_state

_BY_STATE = "FROM fusee_job INDEXED BY fusee_job_due WHERE"
_SUMS = ", ".join(f"sum({name})" for name in Tally.__struct_fields__)


class Lane(NamedTuple):
    name: str
    jobs: int
    since: int | None  # when its first job was due


def running_by_node(db: Session, app: str) -> dict[int, int]:
    sql = (
        f"SELECT owner, count(*) {_BY_STATE} {in_state(states.RUNNING)} AND app = ? GROUP BY owner"
    )
    return dict(db.query(sql, app))


def lanes(db: Session, app: str) -> list[Lane]:
    first = f"SELECT COALESCE(due, created) {READY_ROWS} AND lane = ? ORDER BY place, id LIMIT 1"
    counts = db.query(f"SELECT lane, count(*) {READY_ROWS} GROUP BY lane", app)
    return [Lane(lane, count, db.value(first, app, lane)) for lane, count in counts]


def ready_by_task(db: Session, app: str, lane: str) -> list[tuple[str | None, str, int]]:
    """Queue, task and count, for a lane whose name does not tell its queue."""
    sql = f"SELECT queue, task, count(*) {READY_ROWS} AND lane = ? GROUP BY queue, task"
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
