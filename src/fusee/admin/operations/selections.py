"""Retries or cancels jobs in two steps: first say which they are, then change just those."""

from collections import Counter
from typing import NamedTuple

from fusee.admin.listings.records import Record, text_of
from fusee.errors import UsageError
from fusee.model import states
from fusee.model.text import id_ranges
from fusee.store import bulk
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import job_lists
from fusee.store.queries.job_lists import Outline
from fusee.store.queries.job_queries import Filter

RETRY, CANCEL = "retry", "cancel"
MOST_JOBS = 1_000_000
_MOST_RANGES = 25_000  # So many fit in a request's body, whatever their ids.
_CHANGED_AT_ONCE = 5000
_STATES_FOR = {RETRY: (*states.FINISHED, states.SCHEDULED), CANCEL: states.UNFINISHED}


class Selection(NamedTuple):
    jobs: list[Outline]
    as_of: int  # A job that starts or finishes after this is no longer the one that was meant.
    is_partial: bool  # More jobs match than one selection holds.

    @property
    def ranges(self) -> str:
        return id_ranges.to_text(job.id for job in self.jobs)

    def by_task(self) -> list[Record]:
        counts = Counter((job.task, job.state) for job in self.jobs)
        return [
            {"task": text_of(task), "state": states.NAMES[state], "count": count}
            for (task, state), count in counts.most_common()
        ]


class Progress(NamedTuple):
    changed: int
    rest: str  # the ranges that are left for a further call


def states_meant(verb: str, wanted: Filter) -> Filter:
    """Refuses a filter that does not say which jobs the verb is for."""
    if wanted.retrying and wanted.state is None:
        return wanted._replace(state="scheduled") if verb == RETRY else wanted
    names = [states.NAMES[state] for state in _STATES_FOR[verb]]
    if wanted.state not in names:
        raise UsageError(f"To {verb} jobs, give their ids, or a state: one of {', '.join(names)}.")
    return wanted


def select(database: Database, verb: str, wanted: Filter | list[int]) -> Selection:
    """Those of the jobs that are in a state for the verb."""

    def read(db: Session) -> Selection:
        now = db.now()
        if isinstance(wanted, list):
            found = job_lists.outlines_of(db, database.app, wanted)
        else:
            meant = states_meant(verb, wanted)
            found = job_lists.find_outlines(db, database.app, meant, MOST_JOBS + 1)
        jobs = _as_many_as_fit(sorted(job for job in found if job.state in _STATES_FOR[verb]))
        is_partial = not isinstance(wanted, list) and len(jobs) < len(found)
        # A node's idea of the time may be a little ahead.
        return Selection(jobs, max([now, *(job.moved for job in jobs)]), is_partial)

    return database.read(read)


def _as_many_as_fit(jobs: list[Outline]) -> list[Outline]:
    starts = [n for n in range(len(jobs)) if not n or jobs[n].id != jobs[n - 1].id + 1]
    return jobs[: starts[_MOST_RANGES] if len(starts) > _MOST_RANGES else MOST_JOBS]


def change_some(database: Database, verb: str, ranges: str, as_of: int) -> Progress:
    """A second call with the same selection changes nothing, even if the jobs have run again."""
    ids = sorted(set(id_ranges.from_text(ranges, MOST_JOBS)), reverse=verb == CANCEL)
    now, later = ids[:_CHANGED_AT_ONCE], ids[_CHANGED_AT_ONCE:]
    if verb == CANCEL:
        changed = bulk.cancel_these(database, now, as_of)
    else:
        changed = bulk.retry_these(database, now, _STATES_FOR[RETRY], as_of)
    return Progress(changed, id_ranges.to_text(later))
