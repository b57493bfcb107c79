"""Lets an operator act on a schedule that no node has stored yet."""

from fusee.model.declarations.tasks import Declarations
from fusee.store.database import Database
from fusee.store.jobs.change import Change
from fusee.store.schedules import data_schedules, declarations, host_copies, schedule_rows


def introduce(database: Database, declared: Declarations, name: str) -> None:
    def store(change: Change) -> None:
        declarations.introduce(change, declared, name)
        host_copies.update(change)

    if database.read(lambda db: schedule_rows.find(db, database.app, name)) is None:
        database.change(store, audited=False)


def catch_up(database: Database, name: str | None = None) -> None:
    """Applies what callers' transactions have done to one data schedule, or to all."""
    if name is not None and not name.isprintable():
        return
    if database.read(lambda db: data_schedules.has_requests(db, database.app, name)):
        if name is None:
            database.change(data_schedules.apply_oldest_requests, audited=False)
        else:
            database.change(
                lambda change: data_schedules.apply_requests_for(change, name), audited=False
            )
