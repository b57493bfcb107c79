"""Jobs and schedules a page at a time, for callers that must answer at once."""

import re

from fusee.admin.listings import jobs, schedules
from fusee.admin.listings.records import Record
from fusee.admin.operations import selections
from fusee.errors import UsageError
from fusee.model import states
from fusee.store.database import Database
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.queries import job_search, schedule_queries, schedule_search
from fusee.store.queries.job_queries import Filter

BATCH = 500
_SEARCH_SECONDS = 0.035


def find_jobs(
    database: Database, wanted: Filter, limit: int, after: str | None
) -> tuple[list[Record], str | None]:
    """A page, and the `after` of the next. A search may give a short page and still have more."""
    start = None
    if after:
        if not (found := re.fullmatch(r"(-?[0-9]{1,18})_(-?[0-4]?[0-9]{1,18})", after)):
            raise UsageError(f"after is {after[:50]!r}; give the value from the last answer.")
        start = int(found[1]), int(found[2])
    rows, more = database.read(
        lambda db: job_search.page(db, database.app, wanted, limit, start, _SEARCH_SECONDS)
    )
    records = database.read(lambda db: jobs.records(db, database.app, rows))
    return records, more and f"{more[0]}_{more[1]}"


def change_jobs(database: Database, verb: str, ids: list[int], state: str | None = None) -> int:
    """Retries or cancels those that allow it, and counts them. A retry may ask for one state."""
    only = [number for number, name in states.NAMES.items() if state in (None, name)]
    if len(ids) > BATCH:
        raise UsageError(f"{len(ids):,} jobs were named, and one call takes {BATCH} at most.")

    def apply(change: Change) -> int:
        if verb == "cancel":
            return len(control.cancel(change, ids, control.BY_HAND))
        return len(control.retry(change, ids, only=only))

    return database.change(apply) if ids else 0


def change_matching(
    database: Database, verb: str, wanted: Filter, after: str | None
) -> tuple[int, str | None]:
    """One batch, and the `after` of the next. A job that fails again is not taken twice."""
    wanted = selections.states_meant(verb, wanted)
    found, more = find_jobs(database, wanted, BATCH, after)
    return change_jobs(database, verb, [job["id"] for job in found], wanted.state), more


def find_schedules(
    database: Database, names: list[str] | None, status: str | None, limit: int, after: str
) -> tuple[list[Record], str | None]:
    """`names` is what a search has found, or None for all."""
    app, known = database.app, schedule_search.STATUSES
    if status and (status := status.upper()) not in known:
        raise UsageError(f"{status!r} is no status; give one of {', '.join(known)}.")
    rows = database.read(lambda db: schedule_search.page(db, app, names, status, after, limit + 1))
    views = database.read(lambda db: schedule_queries.views(db, app, rows[:limit]))
    return schedules.records(database, views), rows[limit - 1].name if rows[limit:] else None
