"""Deletes old history, one small batch at a time."""

from typing import NamedTuple

from fusee.model import states
from fusee.store.change import KEPT, MINUTE, Change
from fusee.store.db.dialects.base import Session
from fusee.timing.moments import SECOND

BATCH = 1000
_DAY = 86400.0


class Retention(NamedTuple):
    done: float = 7 * _DAY  # events too
    failed: float = 90 * _DAY  # cancelled jobs too
    rows: int = 1_000_000  # of each finished state


def kept(db: Session, app: str) -> dict[int, int]:
    """How many jobs the history holds in each state."""
    sql = (
        f"SELECT done, failed, cancelled FROM fusee_tally WHERE app = ? AND minute = {KEPT} AND "
        "name = ''"
    )
    rows = db.query(sql, app)
    return dict(zip(states.FINISHED, rows[0] if rows else (0, 0, 0), strict=True))


def prune(change: Change, retention: Retention) -> int:
    """Returns how far behind it is: 0 when nothing more is due, else at least a batch."""
    db, behind = change.db, 0
    for state, count in kept(db, change.app).items():
        age = retention.done if state == states.DONE else retention.failed
        oldest, excess = change.now - int(age * SECOND), count - retention.rows
        ids = db.column(
            "SELECT id FROM fusee_history INDEXED BY fusee_history_state WHERE app = ? "
            "AND state = ? AND finished < ? ORDER BY finished LIMIT ? FOR UPDATE SKIP LOCKED",
            change.app,
            state,
            change.now + 1 if excess > 0 else oldest,
            min(excess, BATCH) if excess > 0 else BATCH,
        )
        if ids:
            for table in ("fusee_attempt", "fusee_link", "fusee_payload"):
                db.execute(f"DELETE FROM {table} WHERE job IN ?", ids)
            change.kept.count(
                state, -db.execute("DELETE FROM fusee_history NOT INDEXED WHERE id IN ?", ids)
            )
        if len(ids) == BATCH:
            behind = max(behind, BATCH, excess)
    return max(behind, _prune_records(change, retention))


def _prune_records(change: Change, retention: Retention) -> int:
    db, app = change.db, change.app
    minute = (change.now - int(max(retention.done, 2 * _DAY) * SECOND)) // MINUTE
    oldest = db.value("SELECT min(minute) FROM fusee_tally WHERE app = ? AND minute > 0", app)
    if oldest and oldest < minute:
        sql = "DELETE FROM fusee_tally WHERE app = ? AND minute > 0 AND minute < ?"
        db.execute(sql, app, min(minute, oldest + 60))
    times = db.column(
        "SELECT last_at FROM fusee_event INDEXED BY fusee_event_last WHERE app = ? AND last_at < ? "
        f"ORDER BY last_at LIMIT {BATCH}",
        app,
        change.now - int(retention.done * SECOND),
    )
    if times:
        db.execute("DELETE FROM fusee_event WHERE app = ? AND last_at <= ?", app, times[-1])
    return BATCH * (len(times) == BATCH or (oldest or minute) + 60 < minute)
