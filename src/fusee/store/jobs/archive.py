"""Moves finished jobs to the history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fusee.model import limits, states
from fusee.model.text import storable
from fusee.store.change import Change
from fusee.store.db.dialects.rows import Row


class Waiting(NamedTuple):
    id: int
    task: str
    queue: str | None
    state: int
    gate: str | None


WAITING_COLUMNS = ", ".join(Waiting._fields)


def move(
    change: Change,
    rows: Sequence[Row],
    columns: Sequence[str] = ("id",),
    token: int | None = None,
    **shared: Any,
) -> int:
    """How many moved. Columns that are not given are copied. A token admits only its own claims."""
    db = change.db
    db.copy("fusee_job", "fusee_history", columns, rows, shared, token)
    where, values = db.among("id", [row[0] for row in rows])
    if token is not None:
        where, values = f"{where} AND owner = ?", [*values, token]
    return db.execute(f"DELETE FROM fusee_job NOT INDEXED WHERE {where}", *values)


def lock(change: Change, ids: list[int]) -> list[Waiting]:
    sql = (
        f"SELECT {WAITING_COLUMNS} FROM fusee_job NOT INDEXED WHERE id IN ? AND app = ? ORDER BY "
        "id FOR UPDATE"
    )
    return [Waiting(*row) for row in change.db.query(sql, ids, change.app)] if ids else []


def end_waiting(
    change: Change, jobs: Sequence[Waiting], state: int, error: str, follow: bool = True
) -> None:
    """Fails or cancels locked jobs that are not running."""
    from fusee.store.jobs import links  # a broken link ends more jobs in turn

    if not jobs:
        return
    ids = [job.id for job in jobs]
    error = storable(error, limits.ERROR)
    move(change, jobs, state=state, finished=change.now, error=error)
    for job in jobs:
        change.count(job.task, job.queue, state)
        if state == states.FAILED:
            change.failures[job.task] = job.id, error
    change.gates.update(job.gate for job in jobs if job.gate)
    if follow:
        links.follow(change, ids, state)
