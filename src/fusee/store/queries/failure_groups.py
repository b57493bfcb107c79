"""Sorts failed jobs, and those that are being retried, by the cause of their error."""

from collections import defaultdict
from typing import NamedTuple

from fusee.model import states
from fusee.model.jobs.lanes import LaneKind
from fusee.model.text import causes
from fusee.store.db.dialects.base import Session
from fusee.store.queries import job_queries
from fusee.store.queries.job_queries import Filter
from fusee.store.queries.shown_jobs import as_text

MOST_JOBS = 5000  # So many failed jobs are read, and as many that are being retried.


class Failure(NamedTuple):
    job: int
    task: str
    at: int
    error: str | None
    is_final: bool


class Latest(NamedTuple):
    failures: list[Failure]  # latest first
    is_partial: bool  # there were more jobs than were read


def latest(db: Session, app: str, task: str | None = None, since: int = 0) -> Latest:
    where, values = job_queries.conditions(db, "fusee_job", app, Filter(task=task))
    error = f"SUBSTR(error, 1, {causes.LONGEST})"
    ordinary = f"lane_kind <> {LaneKind.ALERTS:d}"
    # A job that is running again began its attempt after the failure, which is as near as it knows.
    retrying = db.query(
        f"SELECT id, task, COALESCE(started, created), {error} FROM fusee_job NOT INDEXED "
        f"WHERE {job_queries.IS_RETRYING} AND {ordinary}{where} "
        f"ORDER BY id DESC LIMIT {MOST_JOBS + 1}",
        *values,
    )
    failed = db.query(
        f"SELECT id, task, finished, {error} FROM fusee_history INDEXED BY fusee_history_state "
        f"WHERE state = {states.FAILED} AND finished > ? AND {ordinary}{where} "
        f"ORDER BY finished DESC LIMIT {MOST_JOBS + 1}",
        since,
        *values,
    )
    # By id, since a job may have finished between the two reads.
    found = {row[0]: Failure._make((*row, False)) for row in retrying[:MOST_JOBS]}
    found |= {row[0]: Failure._make((*row, True)) for row in failed[:MOST_JOBS]}
    failures = sorted(found.values(), key=lambda failure: -failure.at)
    return Latest(failures, is_partial=max(len(retrying), len(failed)) > MOST_JOBS)


def by_cause(failures: list[Failure]) -> list[list[Failure]]:
    """Those of one task and cause stand together. Their order is kept, and decides the groups'."""
    groups = defaultdict(list)
    for failure in failures:
        groups[failure.task, causes.cause_of(as_text(failure.error or ""))].append(failure)
    return list(groups.values())
