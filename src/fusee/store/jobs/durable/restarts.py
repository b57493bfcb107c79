"""Runs a job again without its stored steps, or without those from one on."""

from collections.abc import Collection

from fusee.errors import UsageError
from fusee.model.text.cleaning import storable
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import children, steps


def from_start(
    change: Change, ids: list[int], only: Collection[int] | None = None
) -> dict[int, int]:
    """Like `control.retry`. An unfinished job that takes over another's work keeps its steps."""
    done_by = control.retry(change, ids, only)
    restarted = steps.having_any(change.db, [job for job, by in done_by.items() if job == by])
    if restarted:
        while children.cancel(change, list(restarted), "its parent was started anew"):
            pass
        steps.forget(change.db, list(restarted))
    return done_by


def from_step(change: Change, ids: list[int], name: str) -> dict[int, int]:
    """Like `from_start`, but each job keeps the steps that it began before the one of that name."""
    done_by = control.retry(change, ids)
    for job in (job for job, by in done_by.items() if job == by):
        sql = "SELECT min(place) FROM fusee_step WHERE job = ? AND name = ?"
        if (place := change.db.value(sql, job, storable(name, 1000))) is None:
            raise UsageError(f"Job {job} has no step {name!r}; `fusee show {job}` lists its steps.")
        while children.cancel(change, [job], "its parent was retried from a step", place):
            pass
        steps.forget(change.db, [job], place)
    return done_by
