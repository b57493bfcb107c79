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

MOST_JOBS = 5000  # that are read of the failed ones, and of the others


class Failure(NamedTuple):
    job: int
    task: str
    at: int
    error: str | None
    is_final: bool


class Group(NamedTuple):
    task: str
    failures: list[Failure]  # latest first


class Groups(NamedTuple):
    groups: list[Group]  # the one that was last seen comes first
    is_partial: bool  # there were more jobs than were read


def _latest(db: Session, app: str, task: str | None, since: int) -> list[list[Failure]]:
    where, values = job_queries.conditions("fusee_job", app, Filter(task=task))
    error = f"SUBSTR(error, 1, {causes.LONGEST})"
    ordinary = f"lane_kind <> {LaneKind.ALERTS:d}"
    # A job that is running again began its attempt after the failure, which is as near as it knows.
    retrying = db.query(
        f"SELECT id, task, COALESCE(started, created), {error} FROM fusee_job NOT INDEXED "
        f"WHERE failures > 0 AND {ordinary}{where} ORDER BY id DESC LIMIT {MOST_JOBS}",
        *values,
    )
    failed = db.query(
        f"SELECT id, task, finished, {error} FROM fusee_history INDEXED BY fusee_history_state "
        f"WHERE state = {states.FAILED} AND finished > ? AND {ordinary}{where} "
        f"ORDER BY finished DESC LIMIT {MOST_JOBS}",
        since,
        *values,
    )
    return [
        [Failure._make((*row, is_final)) for row in rows]
        for rows, is_final in ((retrying, False), (failed, True))
    ]


def find(db: Session, app: str, task: str | None = None, since: int = 0) -> Groups:
    retrying, failed = _latest(db, app, task, since)
    # By id, since a job may have finished between the two reads.
    failures = {failure.job: failure for failure in (*retrying, *failed)}.values()
    by_cause = defaultdict(list)
    for failure in sorted(failures, key=lambda failure: -failure.at):
        by_cause[failure.task, causes.cause_of(as_text(failure.error or ""))].append(failure)
    groups = [Group(as_text(task), alike) for (task, _), alike in by_cause.items()]
    return Groups(groups, is_partial=MOST_JOBS in (len(retrying), len(failed)))
