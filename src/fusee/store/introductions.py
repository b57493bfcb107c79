"""Lets an operator act on a schedule that the app declares and that no node has stored yet."""

from fusee.model.declarations.tasks import Declarations
from fusee.store.database import Database
from fusee.store.schedules import declarations, schedule_rows


def introduce(database: Database, declared: Declarations, name: str) -> None:
    if database.read(lambda db: schedule_rows.find(db, database.app, name)) is None:
        database.change(
            lambda change: declarations.introduce(change, declared, name), audited=False
        )
