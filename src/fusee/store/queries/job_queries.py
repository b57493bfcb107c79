"""Reads jobs for people and programs. Each listing follows an index, so its cost is its length."""

from typing import Any, NamedTuple

from fusee.errors import NotFound, UsageError, suggest
from fusee.model import states
from fusee.model.declarations.targets import DELIVERY_PREFIXES
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.lanes import ALERTS_QUEUE, LaneKind, encode_placement
from fusee.model.nodes.hosts import check_host
from fusee.model.states import EndReason
from fusee.model.text.cleaning import storable
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import whole_args
from fusee.store.hosts.known_hosts import host_of
from fusee.store.jobs.rules.dependencies import Need
from fusee.store.queries import output_queries
from fusee.store.schedules import schedule_rows
from fusee.timing import since
from fusee.timing.since import Since
from fusee.timing.typed import shown

STATE_BY_NAME = {name: state for state, name in states.NAMES.items()}
STATE_NAMES = list(STATE_BY_NAME)
IS_RETRYING = (
    "failures > 0 AND resumes IS NULL"  # One that has come to a durable wait has moved on.
)
_PREVIEW = 200
_ALL = 1 << 62
_BY_TASK = "INDEXED BY fusee_history_task"
_LAST_ACTIVE = {
    "fusee_job": f"CASE WHEN state = {states.RUNNING} THEN NOW ELSE COALESCE(started, created) END",
    "fusee_history": "finished",
}
_NAMED_AS_DELIVERY = " OR ".join(
    f"SUBSTR(task, 1, {len(prefix)}) = '{prefix}'" for prefix in DELIVERY_PREFIXES
)
# An alert that calls a task of the user's is in the same lane, and is the user's job.
IS_INTERNAL = f"(lane_kind = {LaneKind.ALERTS:d} AND ({_NAMED_AS_DELIVERY}))"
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
    wait_reason: int | None
    end_reason: int | None
    replaced_by: int | None
    error: str | None
    args: str | None  # in a listing, only the start
    result: str | None
    meta: str | None
    options: str | None  # these two say which of its arguments are secret
    task_spec: str | None
    host: str | None  # where it runs, or last ran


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
    error_class: str | None = None
    output: bytes | None = None
    host: str | None = None


class Filter(NamedTuple):
    state: str | None = None
    task: str | None = None
    queue: str | None = None
    retrying: bool = False  # unfinished, and an attempt has failed
    search: str | None = None  # text that a page would show of it
    like: int | None = None  # its task and the cause of its error are those of this job
    host: str | None = None  # it runs or last ran there, or it is placed there and has not run
    since: Since | None = None  # it was made, started or finished since then, or is running
    internal: bool = False  # only Fusee's own jobs, which are otherwise left out unless named


def check_state(state: str | None) -> None:
    if state is not None and state not in STATE_NAMES:
        raise UsageError(
            f"{state!r} is no state; the states are {', '.join(STATE_NAMES)}."
            + suggest(str(state).lower(), STATE_NAMES)
        )


def host_of_job(table: str) -> str:
    """A job that waits for a retry, or was cancelled while it did, has no owner any more."""
    last_attempt = (
        f"SELECT a.owner FROM fusee_attempt a WHERE a.job = {table}.id "
        "ORDER BY a.number DESC LIMIT 1"
    )
    return host_of(f"COALESCE({table}.owner, ({last_attempt}))")


def columns_of(table: str, cut: int | None = _PREVIEW, error_cut: int | None = None) -> str:
    """A `JobRow` of either table, with long texts cut to so many characters."""

    def start_of(column: str, length: int | None) -> str:
        return f"SUBSTR({column}, 1, {length})" if length else column

    args = start_of("args", cut) if cut else whole_args(table)
    head = "id, task, queue, state, priority, attempt, created, COALESCE(due, created), started"
    error, host = start_of("error", error_cut), host_of_job(table)
    mask = (
        "meta, options, (SELECT t.spec FROM fusee_task t "
        f"WHERE t.app = {table}.app AND t.name = {table}.task)"
    )
    if table == "fusee_job":
        texts = f"{error}, {args}, NULL, {mask}, {host}"
        return f"{head}, NULL, schedule, owner, wait_reason, NULL, NULL, {texts}"
    texts = f"{error}, {args}, {start_of('result', cut)}, {mask}, {host}"
    return f"{head}, finished, schedule, owner, NULL, end_reason, replaced_by, {texts}"


def get(db: Session, app: str, job: int, whole: bool = True) -> JobRow:
    if type(job) is int and 0 < job < _ALL:
        for table in ("fusee_job", "fusee_history", "fusee_job"):  # it may move between two reads
            columns = columns_of(table, None if whole else _PREVIEW)
            if rows := db.query(
                f"SELECT {columns} FROM {table} WHERE id = ? AND app = ?", job, app
            ):
                return JobRow(*rows[0])
    raise NotFound(f"There is no job {job!r} in {db.dialect.shown}; old history is pruned.")


def follow(db: Session, app: str, job: int, whole: bool = True) -> JobRow:
    """The job itself, or the one that it was merged into."""
    row = get(db, app, job, whole)
    while row.replaced_by and row.end_reason and EndReason(row.end_reason).is_followed:
        row = get(db, app, row.replaced_by, whole)
    return row


def _name_of(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{what} is {shown(value)}; give the name of a {what}.")
    return storable(value, 1000)


def conditions(db: Session, table: str, app: str, wanted: Filter) -> tuple[str, list[object]]:
    """What a filter asks of plain columns, as SQL that begins with AND, and its values."""
    sql = " AND app = ?"
    values: list[object] = [app]
    if wanted.task is not None:
        task = _name_of("task", wanted.task)
        copies = schedule_rows.names_of_copies(db, app, task)
        sql += " AND task IN ?" if copies else " AND task = ?"
        values.append([task, *copies] if copies else task)
    if wanted.queue is not None:
        sql += " AND COALESCE(queue, 'default') = ?"
        values.append(_name_of("queue", wanted.queue))
    if wanted.host is not None:
        ran_on, host = host_of_job(table), check_host(wanted.host, "host")
        # The host's nodes are read once, so only a job with no owner takes a lookup of its own.
        sql += (
            " AND (owner IN (SELECT node FROM fusee_node_host WHERE app = ? AND host = ?) OR "
            f"(owner IS NULL AND ({ran_on} = ? OR (hosts = ? AND {ran_on} IS NULL))))"
        )
        values += [app, host, host, encode_placement((host,))]
    if wanted.since is not None:
        sql += f" AND {_LAST_ACTIVE[table]} >= ?"
        values.append(since.start_of(wanted.since, db.now()))
    if wanted.internal:
        sql += f" AND {IS_INTERNAL}"
    elif wanted.task is None and wanted.queue != ALERTS_QUEUE:
        sql += f" AND NOT {IS_INTERNAL}"
    if wanted.retrying:
        sql += f" AND {IS_RETRYING}" if table == "fusee_job" else " AND 1 = 0"
    return sql, values


def these(db: Session, ids: list[int], error_cut: int | None = None) -> list[JobRow]:
    """Those that have not been pruned, in the order of `ids`."""
    rows = {
        row[0]: JobRow(*row)
        for table in ("fusee_job", "fusee_history")
        for row in by_id(db, table, ids, columns_of(table, error_cut=error_cut))
    }
    return [rows[job] for job in ids if job in rows]


def by_id(db: Session, table: str, ids: list[int], columns: str) -> list[Any]:
    """In the order of `ids`. The first column is the id."""
    rows = db.query(f"SELECT {columns} FROM {table} NOT INDEXED WHERE id IN ?", ids) if ids else []
    found = {row[0]: row for row in rows}
    return [found[job] for job in ids if job in found]


def latest(db: Session, app: str, wanted: Filter, limit: int) -> list[JobRow]:
    """A task's jobs that have started: the newest unfinished and finished ones, oldest first."""
    rows: dict[int, JobRow] = {}
    for table, index in ("fusee_job", "NOT INDEXED"), ("fusee_history", _BY_TASK):
        sql = f"SELECT {columns_of(table)} FROM {table} {index} WHERE {_STARTED}"
        where, values = conditions(db, table, app, wanted)
        found = db.query(f"{sql}{where} ORDER BY id DESC LIMIT ?", *values, limit)
        rows |= {row[0]: JobRow(*row) for row in found}
    return sorted(rows.values(), key=lambda row: (row.started or 0, row.id))


def runs_of(db: Session, schedule: int, recent: list[int]) -> list[JobRow]:
    """The same for a data schedule, which remembers its `recent` runs."""
    unfinished = f"INDEXED BY fusee_job_schedule WHERE schedule = ? AND {_STARTED}"
    found = db.query(f"SELECT {columns_of('fusee_job')} FROM fusee_job {unfinished}", schedule)
    sql = f"SELECT {columns_of('fusee_history')} FROM fusee_history NOT INDEXED WHERE id IN ?"
    rows = {row[0]: JobRow(*row) for row in (*found, *db.query(sql, recent))}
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
        for row in db.query(
            f"SELECT {columns_of(table)} FROM {table} NOT INDEXED WHERE id IN ?", own
        )
    ]
    rows.sort(key=lambda row: (row.state == states.RUNNING, row.started or 0))
    return {row.task: row for row in rows}


def attempts(db: Session, job: JobRow, *, with_output: bool = True) -> list[AttemptRow]:
    computed = {
        "host": host_of("fusee_attempt.owner"),
        "output": "output" if with_output else "NULL",
    }
    columns = ", ".join(computed.get(name, name) for name in AttemptRow._fields)
    in_chunks = output_queries.attempts_in_chunks(db, job.id) if with_output else []
    found = []
    for row in db.query(
        f"SELECT {columns} FROM fusee_attempt WHERE job = ? ORDER BY number", job.id
    ):
        attempt = AttemptRow(*row)
        if attempt.number in in_chunks:
            attempt = attempt._replace(output=output_queries.read(db, job.id, attempt.number).data)
        found.append(attempt)
    if found and found[-1].outcome == kinds.WAITING:  # the attempt has not ended
        over = states.NAMES[job.state] if job.state in states.FINISHED else kinds.WAITING
        outcome = None if job.state == states.RUNNING else over
        found[-1] = found[-1]._replace(outcome=outcome, finished=job.finished)
    told = found and found[-1].number >= job.attempts
    if not told and job.attempts and job.state in (states.RUNNING, states.DONE):
        outcome = "done" if job.state == states.DONE else None
        times = job.started, job.finished
        found.append(AttemptRow(job.attempts, job.owner, *times, outcome, host=job.host))
    return found


def needs(db: Session, job: int) -> list[tuple[int, bool]]:
    """The jobs that this one waits or waited for, and whether each is done."""
    rows = db.query(
        "SELECT DISTINCT job, status FROM fusee_need INDEXED BY fusee_need_barrier "
        "WHERE barrier = (SELECT barrier FROM fusee_dependent WHERE job = ?) ORDER BY job",
        job,
    )
    return list({other: status == Need.MET for other, status in rows}.items())


def unsettled_keys(db: Session, app: str, task: str) -> set[str]:
    """The unique keys of a task's unfinished and failed jobs, from one snapshot."""
    sql = (
        "SELECT unique_key FROM fusee_job INDEXED BY fusee_job_unique "
        "WHERE unique_key IS NOT NULL AND app = ? AND task = ? UNION ALL "
        "SELECT unique_key FROM fusee_history INDEXED BY fusee_history_state "
        f"WHERE app = ? AND state = {states.FAILED} AND task = ? AND unique_key IS NOT NULL"
    )
    return set(db.column(sql, app, task, app, task))


def with_keys(db: Session, unique_keys: list[str]) -> list[int]:
    """The jobs, newest first, that have one of these keys, but for those merged into another."""
    unfinished = "SELECT id FROM fusee_job INDEXED BY fusee_job_unique WHERE unique_key IN ?"
    found = {
        *db.column(f"{unfinished} AND holds_key IS NULL", unique_keys),
        *db.column(f"{unfinished} AND holds_key = 1", unique_keys),
        *db.column(f"{unfinished} AND holds_key IS NULL", unique_keys),  # it may have just started
        *db.column(
            "SELECT id FROM fusee_history INDEXED BY fusee_history_unique WHERE unique_key IN ? "
            f"AND end_reason <> {EndReason.MERGED:d}",
            unique_keys,
        ),
    }
    return sorted(found, reverse=True)


def count_done(db: Session, ids: list[int]) -> int:
    sql = f"SELECT count(*) FROM fusee_history NOT INDEXED WHERE id IN ? AND state = {states.DONE}"
    return int(db.value(sql, ids))
