"""Failures as records, one for each task and cause."""

import contextlib
from typing import NamedTuple

from fusee.admin.listings.records import Record, iso, text_of
from fusee.errors import NotFound
from fusee.model.text import causes
from fusee.model.text.cleaning import first_line
from fusee.model.text.passwords import without_passwords
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import failure_groups, job_queries
from fusee.store.queries.failure_groups import Failure
from fusee.store.queries.shown_jobs import shown

MOST_GROUPS = 50


class Failures(NamedTuple):
    groups: list[Record]  # the one that was last seen comes first
    is_partial: bool  # there are older jobs or further causes, so the counts may be too low


def listed(database: Database, task: str | None = None) -> Failures:
    def read(db: Session) -> Failures:
        failures, is_partial = failure_groups.latest(db, database.app, task)
        groups = failure_groups.by_cause(failures)
        records = []
        for group in groups[:MOST_GROUPS]:
            with contextlib.suppress(NotFound):  # Its latest job has just been pruned.
                records.append(_record(db, database.app, group))
        return Failures(records, is_partial or len(groups) > MOST_GROUPS)

    return database.read(read)


def shown_error(db: Session, app: str, failure: Failure) -> str:
    """The first line, with no secret of its job in it."""
    error = shown(job_queries.get(db, app, failure.job)).error
    return without_passwords(first_line(error))


def _record(db: Session, app: str, group: list[Failure]) -> Record:
    error = shown_error(db, app, group[0])
    failed = sum(failure.is_final for failure in group)
    return {
        "task": text_of(group[0].task),
        "cause": causes.cause_of(error),
        "failed": failed,
        "retrying": len(group) - failed,
        "first_seen": iso(group[-1].at),
        "last_seen": iso(group[0].at),
        "job": group[0].job,
        "error": error[: causes.LONGEST],
    }
