"""How far the daily reports have come."""

from fusee.store.db.dialects.base import Session


def until(db: Session, app: str) -> int:
    """The end of the last report's period, or 0."""
    return int(db.value("SELECT reported FROM fusee_app WHERE app = ?", app) or 0)


def advance(db: Session, app: str, old: int, new: int) -> bool:
    """False if another node was first."""
    sql = "UPDATE fusee_app SET reported = ? WHERE app = ? AND reported = ?"
    return bool(db.execute(sql, new, app, old))
