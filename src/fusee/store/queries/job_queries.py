"""Reads jobs for people and programs. Each listing follows an index, so its cost is its length."""

import re
from typing import Any, NamedTuple

from fusee.errors import NotFound, UsageError, suggest
from fusee.model import keys, states
from fusee.model.text import storable
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state, whole_args
from fusee.store.jobs import links
from fusee.timing.typed import shown

STATE_NAMES = list(dict.fromkeys(states.NAMES.values()))
_PREVIEW = 200
_ALL = 1 << 62
_FILTERED = {"task": "task", "queue": "COALESCE(queue, 'default')"}
_STARTED = "(attempt > 0 OR started IS NOT NULL)"  # the calls of a loop count as no attempts


class JobRow(NamedTuple):
    id: int
    task: str
    queue: str | None
    state: int
    priority: int | None
    attempts: int
    created: int
    due: int
    started: int | None
    finished: int | None
    schedule: int | None
    owner: int | None
    error: str | None
    args: str | None  # in a listing, only the start
    result: str | None


class AttemptRow(NamedTuple):
    number: int
    owner: int | None
    started: int | None
    finished: int | None
    outcome: str | None  # None while it runs
    error: str | None = None
    exit_code: int | None = None
    beat: int | None = None
    note: str | None = None
    done: float | None = None
    total: float | None = None
    output: bytes | None = None


class Filter(NamedTuple):
    state: str | None = None
    task: str | None = None
    queue: str | None = None
    retrying: bool = False  # waiting for a retry
    search: str | None = None  # in the arguments or the error


_HEAD = (
    "id, task, queue, state, priority, attempt, created, COALESCE(due, created), started, "
    "finished, schedule, owner, error"
)
_BRIEF = f"{_HEAD}, SUBSTR(args, 1, {_PREVIEW}), SUBSTR(result, 1, {_PREVIEW})"


def get(db: Session, app: str, job: int, whole: bool = True) -> JobRow:
    if type(job) is int and 0 < job < _ALL:
        for table in ("fusee_job", "fusee_history", "fusee_job"):  # it may move between two reads
            columns = f"{_HEAD}, {whole_args(table)}, result" if whole else _BRIEF
            sql = f"SELECT {columns} FROM {table} WHERE id = ? AND app = ?"
            if rows := db.query(sql, job, app):
                return JobRow(*rows[0])
    raise NotFound(f"There is no job {job!r} in {db.dialect.shown}; old history is pruned.")


def find(
    db: Session, app: str, wanted: Filter, limit: int | None = None, offset: int = 0
) -> list[JobRow]:
    """Without a state, newest first. Else waiting jobs in order, and finished ones latest first."""
    return [JobRow(*row) for row in _select(db, app, _BRIEF, wanted, limit, offset)]


def find_ids(db: Session, app: str, wanted: Filter, limit: int | None = None) -> list[int]:
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise UsageError(f"limit is {shown(limit)}; give a whole number from 0, or leave it out.")
    return [row[0] for row in _select(db, app, "id", wanted, limit, 0)]


def _select(
    db: Session, app: str, columns: str, wanted: Filter, limit: int | None, offset: int
) -> list[Any]:
    where, values = "app = ?", [app]
    for what, value in ("task", wanted.task), ("queue", wanted.queue):
        if value is not None:
            if not isinstance(value, str):
                raise UsageError(f"{what} is {shown(value)}; give the name of a {what}.")
            where += f" AND {_FILTERED[what]} = ?"
            values.append(storable(value, 1000))
    if wanted.search:
        text = re.sub("[!%_]", r"!\g<0>", storable(wanted.search, 1000))
        values += [f"%{text}%"] * 2
    end = _ALL if limit is None else min(_ALL, limit + offset)
    rows: dict[int, Any] = {}  # by id, since a job may finish between two of the reads
    for source, order in _sources(wanted):
        search = _search(db, source.partition(" ")[0]) if wanted.search else ""
        sql = f"SELECT {columns} FROM {source} AND {where}{search} ORDER BY {order} LIMIT ?"
        rows.update((row[0], row) for row in db.query(sql, *values, end))
    found = list(rows.values())
    if wanted.state is None and not wanted.retrying:
        found.sort(key=lambda row: -row[0])
    return found[offset:end]


def _search(db: Session, table: str) -> str:
    """Without regard to letter case, which SQLite's LIKE has by itself."""
    like = ("LOWER({}) LIKE LOWER(?)" if db.dialect.is_server else "{} LIKE ?") + " ESCAPE '!'"
    return f" AND ({like.format(whole_args(table))} OR {like.format('error')})"


def _sources(wanted: Filter) -> list[tuple[str, str]]:
    """The tables to read, each with its index, its first condition and its order."""
    due = "fusee_job INDEXED BY fusee_job_due WHERE"
    by_lane = "fusee_job INDEXED BY fusee_job_ready WHERE"
    by_state = "fusee_history INDEXED BY fusee_history_state WHERE"
    by_task = "fusee_history INDEXED BY fusee_history_task WHERE"
    if wanted.state is not None and wanted.state not in STATE_NAMES:
        raise UsageError(
            f"{wanted.state!r} is no state; the states are {', '.join(STATE_NAMES)}."
            + suggest(str(wanted.state).lower(), STATE_NAMES)
        )
    if wanted.retrying:
        possible = wanted.state in (None, "scheduled")
        return [(f"{due} {in_state(states.SCHEDULED)} AND failures > 0", "due")] * possible
    if wanted.state is None:
        history = by_task if wanted.task is not None else "fusee_history NOT INDEXED WHERE"
        return [("fusee_job NOT INDEXED WHERE id > 0", "id DESC"), (f"{history} id > 0", "id DESC")]
    found = []
    for state in (state for state, name in states.NAMES.items() if name == wanted.state):
        if state == states.READY:
            found.append((f"{by_lane} state = {state}", "lane, place, id"))
        elif state not in states.FINISHED:
            found.append((f"{due} {in_state(state)}", "due"))
        elif state == states.DONE and wanted.task is not None:
            found.append((f"{by_task} state = {state}", "id DESC"))
        else:
            found.append((f"{by_state} state = {state}", "finished DESC"))
    return found


def latest(db: Session, app: str, task: str, limit: int) -> list[JobRow]:
    """A task's jobs that have started: the newest unfinished and finished ones, oldest first."""
    rows: dict[int, JobRow] = {}
    for source in ("fusee_job NOT INDEXED", "fusee_history INDEXED BY fusee_history_task"):
        sql = f"SELECT {_BRIEF} FROM {source} WHERE app = ? AND task = ? AND {_STARTED}"
        found = db.query(f"{sql} ORDER BY id DESC LIMIT ?", app, storable(task, 1000), limit)
        rows |= {row[0]: JobRow(*row) for row in found}
    return sorted(rows.values(), key=lambda row: (row.started or 0, row.id))


def last_runs(db: Session, app: str, tasks: list[str]) -> dict[str, JobRow]:
    """For each task a running job, else the one that started last. One pass over waiting jobs."""
    last = (
        "SELECT id FROM fusee_history INDEXED BY fusee_history_task WHERE app = ? AND task = ? "
        f"AND {_STARTED} ORDER BY id DESC LIMIT 1"
    )
    ended = [job for task in tasks for job in db.column(last, app, task)]
    unfinished = (
        f"SELECT max(id) FROM fusee_job NOT INDEXED WHERE app = ? AND task IN ? AND {_STARTED} "
        "GROUP BY task, state"
    )
    ids = {"fusee_job": db.column(unfinished, app, tasks) if tasks else [], "fusee_history": ended}
    rows = [
        JobRow(*row)
        for table, own in ids.items()
        for row in db.query(f"SELECT {_BRIEF} FROM {table} NOT INDEXED WHERE id IN ?", own)
    ]
    rows.sort(key=lambda row: (row.state == states.RUNNING, row.started or 0))
    return {row.task: row for row in rows}


def attempts(db: Session, job: JobRow) -> list[AttemptRow]:
    sql = f"SELECT {', '.join(AttemptRow._fields)} FROM fusee_attempt WHERE job = ? ORDER BY number"
    found = [AttemptRow(*row) for row in db.query(sql, job.id)]
    told = found and found[-1].number >= job.attempts
    if not told and job.attempts and job.state in (states.RUNNING, states.DONE):
        outcome = "done" if job.state == states.DONE else None
        found.append(AttemptRow(job.attempts, job.owner, job.started, job.finished, outcome))
    return found


def needs(db: Session, job: int) -> list[tuple[int, bool]]:
    """The jobs that this one waits or waited for, and whether each is done."""
    rows = db.query("SELECT needs, met FROM fusee_link WHERE job = ? ORDER BY needs", job)
    return [(other, met == links.MET) for other, met in rows]


def unsettled_keys(db: Session, app: str, task: str) -> set[str]:
    """The unique keys of a task's unfinished and failed jobs, from one snapshot."""
    sql = (
        "SELECT unique_key FROM fusee_job INDEXED BY fusee_job_unique "
        "WHERE unique_key IS NOT NULL AND app = ? AND task = ? UNION ALL "
        "SELECT unique_key FROM fusee_history INDEXED BY fusee_history_state "
        f"WHERE app = ? AND state = {states.FAILED} AND task = ? AND unique_key IS NOT NULL"
    )
    return set(db.column(sql, app, task, app, task))


def holder_of(db: Session, unique_key: str) -> int | None:
    sql = "SELECT id FROM fusee_job INDEXED BY fusee_job_unique WHERE unique_key = ?"
    job: int | None = db.value(sql, unique_key)
    return job


def with_keys(db: Session, unique_keys: list[str]) -> list[int]:
    """The jobs, newest first, that have or had these keys, which last until started."""
    both = [*unique_keys, *(key.replace(keys.UNSTARTED, keys.STARTED) for key in unique_keys)]
    found = set()
    for table in ("fusee_job", "fusee_history"):
        sql = f"SELECT id FROM {table} INDEXED BY {table}_unique WHERE unique_key IN ?"
        found.update(db.column(sql, both))
    return sorted(found, reverse=True)


def count_done(db: Session, ids: list[int]) -> int:
    sql = f"SELECT count(*) FROM fusee_history NOT INDEXED WHERE id IN ? AND state = {states.DONE}"
    return int(db.value(sql, ids))
