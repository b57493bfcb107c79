"""Moves finished jobs to the history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fusee.model import limits, states
from fusee.model.text import storable
from fusee.store import schema
from fusee.store.change import Change

_COLUMNS = list(schema.HISTORY.columns)


class Waiting(NamedTuple):
    id: int
    task: str
    queue: str | None
    state: int
    gate: str | None


WAITING_COLUMNS = ", ".join(Waiting._fields)


def move(change: Change, ids: list[int], token: int | None = None, **fixed: Any) -> int:
    """How many moved. Columns not `fixed` are copied. With a token, only that claim's rows move."""
    values = [fixed[name] for name in _COLUMNS if name in fixed]
    sources = ", ".join("?" if name in fixed else name for name in _COLUMNS)
    where, keys = ("id IN ?", [ids]) if token is None else ("id IN ? AND owner = ?", [ids, token])
    change.db.execute(
        f"INSERT INTO fusee_history ({', '.join(_COLUMNS)}) "
        f"SELECT {sources} FROM fusee_job NOT INDEXED WHERE {where}",
        *values,
        *keys,
    )
    return change.db.execute(f"DELETE FROM fusee_job NOT INDEXED WHERE {where}", *keys)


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
    from fusee.store import links  # a broken link ends more jobs in turn

    if not jobs:
        return
    ids = [job.id for job in jobs]
    error = storable(error, limits.ERROR)
    move(change, ids, state=state, finished=change.now, error=error)
    for job in jobs:
        change.count(job.task, job.queue, state)
        if state == states.FAILED:
            change.failures[job.task] = job.id, error
    change.gates.update(job.gate for job in jobs if job.gate)
    if follow:
        links.follow(change, ids, state)
