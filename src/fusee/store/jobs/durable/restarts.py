"""`retry --from-start`: the job runs again without its steps."""

from collections.abc import Collection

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
