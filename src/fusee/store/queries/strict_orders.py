"""Finds the failed jobs that hold back others under `ordered="strict"`."""

from fusee.model import states
from fusee.store.db.dialects.base import Session

_OLDEST = 1000  # A line that stands still soon has the oldest places of all.


def stopped(db: Session, app: str) -> list[tuple[str, int]]:
    """For each task, the first such job."""
    if not (oldest := db.column("SELECT job FROM fusee_order ORDER BY job LIMIT ?", _OLDEST)):
        return []
    failed = db.query(
        "SELECT id, task FROM fusee_history NOT INDEXED "
        f"WHERE id IN ? AND app = ? AND state = {states.FAILED} ORDER BY id",
        *(oldest, app),
    )
    if not failed:
        return []
    holders = db.column(
        "SELECT job FROM fusee_order o WHERE job IN ? AND (SELECT min(b.job) "
        "FROM fusee_order b WHERE b.line = o.line AND b.job > o.job) IS NOT NULL",
        [job for job, _ in failed],
    )
    first: dict[str, int] = {}
    for job, task in failed:
        if job in holders:
            first.setdefault(task, job)
    return sorted(first.items())
