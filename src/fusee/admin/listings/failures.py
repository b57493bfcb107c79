"""Failures as records, one for each task and cause."""

import contextlib
from typing import NamedTuple

from fusee.admin.listings.records import Record, iso
from fusee.errors import NotFound
from fusee.model.text import causes
from fusee.model.text.cleaning import first_line
from fusee.model.text.passwords import without_passwords
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import failure_groups, job_queries
from fusee.store.queries.failure_groups import Group
from fusee.store.queries.shown_jobs import shown

MOST_GROUPS = 50


class Failures(NamedTuple):
    groups: list[Record]  # the one that was last seen comes first
    is_partial: bool  # there are older jobs or further causes, so the counts may be too low


def listed(database: Database, task: str | None = None) -> Failures:
    def read(db: Session) -> Failures:
        groups, is_partial = failure_groups.find(db, database.app, task)
        records = []
        for group in groups[:MOST_GROUPS]:
            with contextlib.suppress(NotFound):  # Its latest job has just been pruned.
                records.append(_record(db, database.app, group))
        return Failures(records, is_partial or len(groups) > MOST_GROUPS)

    return database.read(read)


def latest_error(db: Session, app: str, group: Group) -> str:
    """The first line, with no secret of its job in it."""
    error = shown(job_queries.get(db, app, group.failures[0].job)).error
    return without_passwords(first_line(error))


def _record(db: Session, app: str, group: Group) -> Record:
    error = latest_error(db, app, group)
    failed = sum(failure.is_final for failure in group.failures)
    return {
        "task": group.task,
        "cause": causes.cause_of(error),
        "failed": failed,
        "retrying": len(group.failures) - failed,
        "first_seen": iso(group.failures[-1].at),
        "last_seen": iso(group.failures[0].at),
        "job": group.failures[0].job,
        "error": error[: causes.LONGEST],
    }
