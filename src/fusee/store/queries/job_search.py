"""Pages through jobs in bounded time, however rare the ones that match.

Only state and task have an index, so a search reads one window of an index after another, and
stops when its page is full or its time is up. Either way it says where to go on.
"""

import time
from typing import Any, NamedTuple

from fusee.model import keys, states
from fusee.model.text import storable
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.queries.job_queries import Filter, JobRow

WINDOW = 4000
PREVIEW = 600
_FAR = 1 << 62
_COLUMNS = (
    "id, task, queue, state, priority, attempt, created, COALESCE(due, created), started, "
    f"finished, schedule, owner, SUBSTR(error, 1, {PREVIEW}), SUBSTR(args, 1, {PREVIEW}), NULL"
)
_FINISHED = {states.NAMES[state]: state for state in states.FINISHED}

Cursor = tuple[int, int]  # the sort key and the id; the next page begins just past them


class Page(NamedTuple):
    rows: list[JobRow]
    more: Cursor | None


class _Walk(NamedTuple):
    sources: list[str]  # each a table, its index, and the conditions that the index serves
    key: str = "id"
    rest: str = ""  # conditions that the index does not serve
    rising: bool = False


def like(text: str) -> str:
    """A pattern for `LOWER(column) LIKE LOWER(?) ESCAPE '!'` that finds this text anywhere."""
    plain = storable(text, 1000).replace("!", "!!").replace("%", "!%").replace("_", "!_")
    return f"%{plain}%"


def page(
    db: Session, app: str, wanted: Filter, limit: int, start: Cursor | None, patience: float
) -> Page:
    """Newest first; scheduled jobs soonest first, and finished ones latest first."""
    deadline = time.monotonic() + patience
    walk = _walk(wanted)
    key = walk.key
    past, short, order, sign = (">", "<", "ASC", 1) if walk.rising else ("<", ">", "DESC", -1)
    sources = [(source, _values(source, app, wanted)) for source in walk.sources]
    filters, values = _filters(db, app, wanted)
    by = f"{key} {order}" + f", id {order}" * (key != "id")
    at, after = start or (-sign * _FAR, -sign * _FAR)
    rows: dict[int, Any] = {}  # by id, since a job may finish between two reads
    while True:
        edges = [
            db.value(
                f"SELECT {key} FROM {source} AND {key} {past} ? ORDER BY {key} {order} "
                f"LIMIT 1 OFFSET {WINDOW}",
                *own,
                at,
            )
            for source, own in sources
        ]
        edge = sign * min((sign * edge for edge in edges if edge is not None), default=_FAR)
        for source, own in sources:
            sql = (
                f"SELECT {key}, {_COLUMNS} FROM {source} "
                f"AND {key} {past}= ? AND {key} {short}= ? "
                f"AND ({key} {past} ? OR id {past} ?){walk.rest}{filters} ORDER BY {by} LIMIT ?"
            )
            found = db.query(sql, *own, at, edge, at, after, *values, limit + 1)
            rows.update((row[1], row) for row in found)
        ranked = sorted(rows.values(), key=lambda row: (sign * row[0], sign * row[1]))
        jobs = [JobRow(*row[1:]) for row in ranked[:limit]]
        if len(ranked) > limit:
            return Page(jobs, (ranked[limit - 1][0], ranked[limit - 1][1]))
        if edge == sign * _FAR:
            return Page(jobs, None)
        at, after = edge, sign * _FAR
        if time.monotonic() > deadline:
            return Page(jobs, (at, after))


def _walk(wanted: Filter) -> _Walk:
    # Any bound on id here could be the one that SQLite scans by, in place of the window's.
    unfinished = "fusee_job NOT INDEXED WHERE 1 = 1"
    by_due = "fusee_job INDEXED BY fusee_job_due WHERE app = ? AND "
    by_task = "fusee_history INDEXED BY fusee_history_task WHERE app = ? AND task = ?"
    state, named = wanted.state, wanted.task is not None
    if wanted.retrying or state == "scheduled":
        rest = " AND failures > 0" * wanted.retrying
        return _Walk([by_due + in_state(states.SCHEDULED)], "due", rest, rising=True)
    if state is None:
        return _Walk([unfinished, by_task if named else "fusee_history NOT INDEXED WHERE 1 = 1"])
    if state == "running":
        return _Walk([by_due + in_state(states.RUNNING)], "started")
    if state == "done" and named:
        return _Walk([by_task], rest=f" AND state + 0 = {states.DONE}")
    if state in _FINISHED:
        source = "fusee_history INDEXED BY fusee_history_state WHERE app = ? AND state = "
        return _Walk([f"{source}{_FINISHED[state]}"], "finished")
    numbers = ", ".join(str(number) for number, name in states.NAMES.items() if name == state)
    return _Walk([unfinished], rest=f" AND state + 0 IN ({numbers})")


def _values(source: str, app: str, wanted: Filter) -> list[str]:
    return [app, storable(wanted.task or "", 1000)][: source.count("?")]


def _filters(db: Session, app: str, wanted: Filter) -> tuple[str, list[str]]:
    sql, values = " AND app = ?", [app]
    for column, value in (("task", wanted.task), ("COALESCE(queue, 'default')", wanted.queue)):
        if value is not None:
            sql += f" AND {column} = ?"
            values.append(storable(value, 1000))
    if wanted.search:
        test = "LOWER({}) LIKE LOWER(?)" if db.dialect.is_server else "{} LIKE ?"
        tests = (f"{test.format(column)} ESCAPE '!'" for column in ("task", "args", "error"))
        sql += f" AND ({' OR '.join(tests)})"
        values += [like(wanted.search)] * 3
    return sql, values


def first_with_key(db: Session, key: str) -> int | None:
    """The job that has or had a unique key. If it finishes, the second read meets it."""
    for table in ("fusee_job", "fusee_history"):
        sql = f"SELECT id FROM {table} INDEXED BY {table}_unique WHERE unique_key IN ?"
        if found := db.column(sql, [key, keys.ENDING + key]):
            return int(min(found))
    return None
