"""The filters that `app.jobs`, `retry_jobs` and `cancel_jobs` share with `fusee jobs`."""

from datetime import datetime
from typing import TypedDict

from fusee.errors import UsageError, suggest
from fusee.store.queries.job_queries import Filter
from fusee.timing.durations import Duration
from fusee.timing.since import parse_since
from fusee.timing.typed import shown


class JobFilters(TypedDict, total=False):
    queue: str | None
    host: str | None
    since: Duration | datetime | None
    retrying: bool
    search: str | None
    like: int | None
    internal: bool


def filter_of(state: str | None, task: str | None, given: JobFilters) -> Filter:
    known = list(JobFilters.__annotations__)
    for name in given:
        if name not in known:  # Were it ignored, a cancel would reach more jobs than were meant.
            raise UsageError(
                f"{name!r} is no filter; they are {', '.join(known)}.{suggest(name, known)}"
            )
    since, search = given.get("since"), given.get("search")
    if search is not None and not (isinstance(search, str) and search):
        raise UsageError(f"search is {shown(search)}; give a text, or leave it out.")
    return Filter(
        state,
        task,
        queue=given.get("queue"),
        host=given.get("host"),
        since=None if since is None else parse_since(since),
        retrying=given.get("retrying", False),
        search=search,
        like=given.get("like"),
        internal=given.get("internal", False),
    )
