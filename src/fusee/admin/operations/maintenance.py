"""Maintenance mode, for one host or for all."""

from datetime import datetime

from fusee.admin.listings.hosts import period_record
from fusee.admin.listings.records import Record
from fusee.store.database import Database
from fusee.store.hosts import maintenance
from fusee.timing.durations import Duration


def pause(
    database: Database, host: str | None = None, until: Duration | datetime | None = None
) -> Record:
    """Running jobs finish, and nothing starts until `resume` or that time. Gives the period."""
    return period_record(database.change(lambda change: maintenance.begin(change, host, until)))


def resume(database: Database, host: str | None = None) -> bool:
    """Without a host, it ends the maintenance of single hosts too. False if none was on."""
    return database.change(lambda change: maintenance.end(change, host))
