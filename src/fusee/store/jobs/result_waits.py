"""A running job's note of the job in whose `result()` it waits, by which deadlocks are found."""

from fusee.model.states import RUNNING
from fusee.store.db.dialects.base import Session

_OWN_ROW = f"id = ? AND state = {RUNNING} AND attempt = ?"


def note_wait(db: Session, job: int, attempt: int, awaited: int) -> None:
    sql = f"UPDATE fusee_job SET awaits = ?, awaits_in = attempt WHERE {_OWN_ROW}"
    db.execute(sql, awaited, job, attempt)


def end_wait(db: Session, job: int, attempt: int, awaited: int) -> None:
    sql = f"UPDATE fusee_job SET awaits = NULL WHERE {_OWN_ROW} AND awaits = ?"
    db.execute(sql, job, attempt, awaited)


def has_noted_wait(db: Session, job: int, attempt: int) -> bool:
    sql = f"SELECT awaits FROM fusee_job WHERE {_OWN_ROW} AND awaits_in = attempt"
    return bool(db.value(sql, job, attempt))
