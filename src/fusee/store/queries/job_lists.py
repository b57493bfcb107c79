"""Lists all the jobs that match a filter. Each state follows an index of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fusee.errors import UsageError
from fusee.model import states
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.queries import job_queries
from fusee.store.queries.job_matching import Matcher
from fusee.store.queries.job_queries import STATE_BY_NAME, Filter, JobRow, columns_of
from fusee.timing.typed import shown

_ALL = 1 << 62
_FIRST_CANDIDATES = 1000


class Outline(NamedTuple):
    """As little of a job as a bulk change needs."""

    id: int
    task: str
    state: int
    moved: int  # when it last started or finished, or 0


def outline_columns(table: str) -> str:
    return f"id, task, state, COALESCE({'started' if table == 'fusee_job' else 'finished'}, 0)"


def find(
    db: Session, app: str, wanted: Filter, limit: int | None = None, offset: int = 0
) -> list[JobRow]:
    """Without a state, newest first. Else waiting jobs in order, and finished ones latest first."""
    return [JobRow(*row) for row in _select(db, app, columns_of, wanted, limit, offset)]


def find_ids(db: Session, app: str, wanted: Filter, limit: int | None = None) -> list[int]:
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise UsageError(f"limit is {shown(limit)}; give a whole number from 0, or leave it out.")
    return [row[0] for row in _select(db, app, lambda table: "id", wanted, limit, 0)]


def find_outlines(db: Session, app: str, wanted: Filter, limit: int) -> list[Outline]:
    return list(map(Outline._make, _select(db, app, outline_columns, wanted, limit, 0)))


def outlines_of(db: Session, app: str, ids: list[int]) -> list[Outline]:
    found: dict[int, Outline] = {}
    for table in "fusee_job", "fusee_history":
        sql = f"SELECT {outline_columns(table)} FROM {table} NOT INDEXED WHERE id IN ? AND app = ?"
        found |= {row[0]: Outline(*row) for row in db.query(sql, ids, app)}
    return list(found.values())


def _select(
    db: Session,
    app: str,
    columns: Callable[[str], str],
    wanted: Filter,
    limit: int | None,
    offset: int,
) -> list[Any]:
    end = _ALL if limit is None else min(_ALL, limit + offset)
    matcher = Matcher(db, app, wanted)
    rows: dict[int, Any] = {}  # by id, since a job may finish between two of the reads
    for source in _sources(matcher.wanted):
        table = source.table
        where, values = matcher.conditions(table)
        rest = f"FROM {table} {source.start}{where} ORDER BY {source.order} LIMIT ?"
        if matcher.needs_reading:
            ids = _confirmed(db, matcher, table, f"SELECT id {rest}", values, end)
            found = job_queries.by_id(db, table, ids, columns(table))
        else:
            found = db.query(f"SELECT {columns(table)} {rest}", *values, end)
        rows.update((row[0], row) for row in found)
    found = list(rows.values())
    if wanted.state is None and not wanted.retrying:
        found.sort(key=lambda row: -row[0])
    return found[offset:end]


def _confirmed(
    db: Session, matcher: Matcher, table: str, sql: str, values: list[object], count: int
) -> list[int]:
    """Asks for ever more candidates, each time from the start: an offset would skip some, since
    jobs leave the table meanwhile."""
    ids: list[int] = []
    judged: set[int] = set()
    asked = max(count, _FIRST_CANDIDATES)
    while True:
        candidates = db.column(sql, *values, asked)
        fresh = [job for job in candidates if job not in judged]
        ids += matcher.confirm(table, fresh, count - len(ids))
        if len(ids) >= count or len(candidates) < asked:
            return ids
        judged.update(fresh)
        asked *= 8


class _Source(NamedTuple):
    table: str
    start: str  # its index and its first condition
    order: str


def _sources(wanted: Filter) -> list[_Source]:
    job_queries.check_state(wanted.state)
    by_due, by_task = "INDEXED BY fusee_job_due WHERE", "INDEXED BY fusee_history_task WHERE"
    if wanted.retrying and wanted.state is None:
        return [_Source("fusee_job", "NOT INDEXED WHERE id > 0", "due")]
    if wanted.state is None:
        history = by_task if wanted.task is not None else "NOT INDEXED WHERE"
        return [
            _Source("fusee_job", "NOT INDEXED WHERE id > 0", "id DESC"),
            _Source("fusee_history", f"{history} id > 0", "id DESC"),
        ]
    state = STATE_BY_NAME[wanted.state]
    if state == states.READY:
        start = f"INDEXED BY fusee_job_ready WHERE state = {state}"
        return [_Source("fusee_job", start, "lane_key, place, id")]
    if state not in states.FINISHED:
        return [_Source("fusee_job", f"{by_due} {in_state(state)}", "due")]
    if state == states.DONE and wanted.task is not None:
        return [_Source("fusee_history", f"{by_task} state = {state}", "id DESC")]
    start = f"INDEXED BY fusee_history_state WHERE state = {state}"
    return [_Source("fusee_history", start, "finished DESC")]
