"""The record of who changed what."""

from fusee.admin.listings.records import Record, iso
from fusee.store import audit
from fusee.store.database import Database
from fusee.timing.since import Since, start_of


def listed(
    database: Database,
    limit: int,
    subject: str | None = None,
    before: int | None = None,
    since: Since | None = None,
) -> list[Record]:
    """Newest first. `subject` is a task or a schedule, and `before` an earlier record's id."""
    start = start_of(since, database.read(lambda db: db.now())) if since else 0
    entries = database.read(
        lambda db: audit.latest(db, database.app, subject, before, limit, start)
    )
    return [
        entry._asdict() | {"made": iso(entry.made), "subject": entry.subject or None}
        for entry in entries
    ]
