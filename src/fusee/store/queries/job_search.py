"""Pages through jobs in bounded time, however rare the ones that match.

Only state and task have an index, so a search reads one window of an index after another, and
stops when its page is full or its time is up. Either way it says where to go on. That is never at
a job which only a hidden secret made a candidate, since its id would give the secret away.
"""

import time
from typing import Any, NamedTuple

from fusee.model import states
from fusee.model.text.cleaning import storable
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.queries import job_queries
from fusee.store.queries.job_matching import Matcher
from fusee.store.queries.job_queries import STATE_BY_NAME, Filter, JobRow, columns_of

WINDOW = 4000
_READ_SHARE = 4  # A window is so much shorter if Python may have to read all its rows.
PREVIEW = 600
_FAR = 1 << 62
_FINISHED = {states.NAMES[state]: state for state in states.FINISHED}

Cursor = tuple[int, int]  # the sort key and the id; the next page begins just past them


class Page(NamedTuple):
    rows: list[JobRow]
    more: Cursor | None


class _Walk(NamedTuple):
    sources: dict[str, str]  # for each table, its index and the conditions that the index serves
    key: str = "id"
    rest: str = ""  # conditions that the index does not serve
    rising: bool = False


def page(
    db: Session, app: str, wanted: Filter, limit: int, start: Cursor | None, patience: float
) -> Page:
    """Newest first; scheduled jobs soonest first, and finished ones latest first."""
    deadline = time.monotonic() + patience
    job_queries.check_state(wanted.state)
    matcher = Matcher(db, app, wanted)
    window = WINDOW // _READ_SHARE if matcher.needs_reading else WINDOW
    walk = _walk(matcher.wanted)
    key = walk.key
    past, short, order, sign = (">", "<", "ASC", 1) if walk.rising else ("<", ">", "DESC", -1)
    sources = [
        (table, f"{table} {start}", _values(start, app, matcher.wanted))
        for table, start in walk.sources.items()
    ]
    by = f"id {order}" if key == "id" else f"{key} {order}, id {order}"
    at, after = start or (-sign * _FAR, -sign * _FAR)
    rows: dict[int, Any] = {}  # by id, since a job may finish between two reads
    while True:
        edges = [
            db.value(
                f"SELECT {key} FROM {source} AND {key} {past} ? ORDER BY {key} {order} "
                f"LIMIT 1 OFFSET {window}",
                *own,
                at,
            )
            for _, source, own in sources
        ]
        edge = sign * min((sign * edge for edge in edges if edge is not None), default=_FAR)
        for table, source, own in sources:
            filters, values = matcher.conditions(table)
            rest = (
                f"FROM {source} AND {key} {past}= ? AND {key} {short}= ? "
                f"AND ({key} {past} ? OR id {past} ?){walk.rest}{filters} ORDER BY {by}"
            )
            values = [*own, at, edge, at, after, *values]
            columns = f"{columns_of(table, PREVIEW, PREVIEW)}, {key}"
            if matcher.needs_reading:
                ids = matcher.confirm(table, db.column(f"SELECT id {rest}", *values), limit + 1)
                found = job_queries.by_id(db, table, ids, columns)
            else:
                found = db.query(f"SELECT {columns} {rest} LIMIT ?", *values, limit + 1)
            # A job that has moved on since it was confirmed may have lost its key.
            rows.update((row[0], row) for row in found if row[-1] is not None)
        ranked = sorted(rows.values(), key=lambda row: (sign * row[-1], sign * row[0]))
        jobs = [JobRow(*row[:-1]) for row in ranked[:limit]]
        if len(ranked) > limit:
            return Page(jobs, (ranked[limit - 1][-1], ranked[limit - 1][0]))
        if edge == sign * _FAR:
            return Page(jobs, None)
        at, after = edge, sign * _FAR
        if time.monotonic() > deadline:
            return Page(jobs, (at, after))


def _walk(wanted: Filter) -> _Walk:
    # Any bound on id here could be the one that SQLite scans by, in place of the window's.
    by_id = "NOT INDEXED WHERE 1 = 1"
    by_due = "INDEXED BY fusee_job_due WHERE app = ? AND "
    by_task = "INDEXED BY fusee_history_task WHERE app = ? AND task = ?"
    state, named = wanted.state, wanted.task is not None
    if state == "scheduled":
        return _Walk({"fusee_job": by_due + in_state(states.SCHEDULED)}, "due", rising=True)
    if state is None and wanted.retrying:
        return _Walk({"fusee_job": by_id})
    if state is None:
        return _Walk({"fusee_job": by_id, "fusee_history": by_task if named else by_id})
    if state == "running":
        return _Walk({"fusee_job": by_due + in_state(states.RUNNING)}, "started")
    if state == "done" and named:
        return _Walk({"fusee_history": by_task}, rest=f" AND state + 0 = {states.DONE}")
    if state in _FINISHED:
        start = f"INDEXED BY fusee_history_state WHERE app = ? AND state = {_FINISHED[state]}"
        return _Walk({"fusee_history": start}, "finished")
    return _Walk({"fusee_job": by_id}, rest=f" AND state + 0 = {STATE_BY_NAME[state]}")


def _values(source: str, app: str, wanted: Filter) -> list[str]:
    return [app, storable(wanted.task or "", 1000)][: source.count("?")]
