"""Moves what is on record about a task to its new name, a batch in each transaction."""

from fusee.store import measures, tallies
from fusee.store.db import schema
from fusee.store.db.dialects.base import Session

_BATCH = 1000
_OF_TASK = "FROM fusee_history INDEXED BY fusee_history_task WHERE app = ? AND task = ?"


def exists(db: Session, app: str, name: str) -> bool:
    return db.value(f"SELECT id {_OF_TASK} LIMIT 1", app, name) is not None


def move_some(db: Session, app: str, old: str, new: str) -> bool:
    """Says whether there may be more. The jobs go last, so `exists` holds until all has moved."""
    if _move_events(db, app, old, new) or _move_audit(db, app, old, new):
        return True
    tallies.rename(db, app, old, new)
    measures.rename(db, app, old, new)
    _move_rows(db, "fusee_incident", "app = ? AND subject = ?", [app, old], new)
    ids = db.column(f"SELECT id {_OF_TASK} LIMIT {_BATCH}", app, old)
    db.update("fusee_history", ["id", "task"], [(job, new) for job in ids])
    return len(ids) == _BATCH


def _move_events(db: Session, app: str, old: str, new: str) -> bool:
    own = "app = ? AND subject = ?"
    sql = f"SELECT first_at FROM fusee_event WHERE {own} ORDER BY first_at LIMIT {_BATCH}"
    if times := db.column(sql, app, old):
        _move_rows(db, "fusee_event", f"{own} AND first_at <= ?", [app, old, times[-1]], new)
    return len(times) == _BATCH


def _move_audit(db: Session, app: str, old: str, new: str) -> bool:
    sql = "SELECT id FROM fusee_audit INDEXED BY fusee_audit_subject WHERE app = ? AND subject = ?"
    ids = db.column(f"{sql} LIMIT {_BATCH}", app, old)
    db.update("fusee_audit", ["id", "subject"], [(entry, new) for entry in ids])
    return len(ids) == _BATCH


def _move_rows(db: Session, table: str, where: str, values: list[object], subject: str) -> None:
    """The subject is part of the key, and a row that the new one has already stays as it is."""
    columns = [name for name in schema.BY_NAME[table].columns if name != "subject"]
    if rows := db.query(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}", *values):
        db.insert(table, ["subject", *columns], [(subject, *row) for row in rows], ignore=True)
        db.execute(f"DELETE FROM {table} WHERE {where}", *values)
