"""Sums up the unfinished jobs and the totals. Nothing here reads the history."""

from typing import NamedTuple

from fusee.model import keys, states
from fusee.store.change import TOTAL, Tally
from fusee.store.dialects.base import Session


class Pile(NamedTuple):
    queue: str
    state: int
    jobs: int
    oldest: int  # when the first of them was due


class Line(NamedTuple):
    """The ready jobs of one lane."""

    queue: str
    task: str  # set if some node has met this task without knowing it
    jobs: int
    oldest: int


def piles(db: Session, app: str, now: int) -> list[Pile]:
    sql = (
        "SELECT queue, state, count(*), min(COALESCE(due, created)) FROM fusee_job "
        "WHERE app = ? GROUP BY queue, state"
    )
    return [
        Pile(str(queue or "default"), state, jobs, _time(oldest, now))
        for queue, state, jobs, oldest in db.query(sql, app)
        if state in states.NAMES
    ]


def lines(db: Session, app: str, now: int) -> list[Line]:
    """A job behind a limit or a rate waits on purpose, so its age does not count."""
    sql = (
        "SELECT lane, count(*), min(CASE WHEN gate IS NULL OR schedule IS NOT NULL "
        "OR lane LIKE ? THEN COALESCE(due, created) END) "
        f"FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} AND app = ? "
        "GROUP BY lane"
    )
    return [
        Line(*keys.lane_parts(str(lane))[1:], jobs, _time(oldest, now))
        for lane, jobs, oldest in db.query(sql, "%|%", app)
    ]


def _time(value: object, now: int) -> int:
    """Until it is admitted, a row that another program put into SQLite may hold anything."""
    return value if isinstance(value, int) else now


def totals(db: Session, app: str) -> dict[str, Tally]:
    """By task, since the database was made."""
    columns = ", ".join(Tally.__struct_fields__)
    sql = f"SELECT name, {columns} FROM fusee_tally WHERE app = ? AND minute = {TOTAL}"
    return {name: Tally(*sums) for name, *sums in db.query(sql, app)}
