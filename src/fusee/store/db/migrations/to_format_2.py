"""The step from format 1, which is Fusee 0.1's, to format 2.

A table gets its new columns beside the old ones. Then its rows are converted, each in one
statement that also marks it as done. Last, one atomic change drops the old columns and adds the
indexes and checks. So on MySQL, which cannot roll this back, a second run goes on from where the
first one stopped. A row that another program inserts meanwhile is valid by its defaults.

The tables' definitions come from schema.py. Before that file moves on to format 3, give this step
a copy of them.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from fusee.model import states
from fusee.model.jobs.gates import Gate
from fusee.model.jobs.lanes import ALERTS_QUEUE, UNADMITTED, Lane, LaneKind
from fusee.model.states import EndReason, WaitReason
from fusee.store.db import schema
from fusee.store.db.dialects.base import Session
from fusee.store.db.migrations import altering, format_1
from fusee.store.db.migrations.format_1 import MarkedKey, PackedGate
from fusee.timing.durations import parse_rate
from fusee.timing.moments import SECOND

BATCH = 1000  # rows in memory at a time

Changes = dict[str, object]  # new values by column


def upgrade(db: Session) -> None:
    tables = altering.tables_of(db)
    # Each is altered before any row is read, which waits for the transactions that have it open.
    # A node's turn begins in fusee_owner, so that one comes first.
    tables.add_columns(schema.BY_NAME["fusee_owner"])
    if jobs_are_old := "lane" in tables.columns("fusee_job"):
        # A 0.1 producer whose connection is open names one of these in all that it writes.
        tables.hide_columns("fusee_job", ["size", "due"])
        if "old_gate" not in tables.columns("fusee_job"):
            _keep_one_holder(db)
        _make_room(tables, schema.JOB, set_aside="gate")
    if history_is_old := _has_old(tables, schema.HISTORY, "gate"):
        _make_room(tables, schema.HISTORY, set_aside="gate")
    present = tables.columns("fusee_schedule")
    if schedules_are_old := "old_wish" in present or "switch" not in present:
        _make_room(tables, schema.SCHEDULE, set_aside="wish")
    for table in schema.TABLES:
        if db.has_table(table.name):
            tables.add_columns(table)
        else:
            for statement in db.create_table(table):
                db.execute(statement)

    db.execute("DELETE FROM fusee_declared")  # its nodes are dead
    _convert_tasks(db)
    converter = _Converter(db)
    if schedules_are_old:
        _convert(db, "fusee_schedule", _OldSchedule, _SCHEDULES, _schedule)
        tables.reshape(schema.SCHEDULE)
    if history_is_old:
        _convert(db, "fusee_history", _OldFinished, _HISTORY, converter.finished_job)
        tables.reshape(schema.HISTORY)
    if jobs_are_old:
        _convert(db, "fusee_job", _OldJob, _JOBS, converter.job)
        _mark_triggered_runs(db)
        tables.reshape(schema.JOB)
    if db.has_table("fusee_hold"):
        _convert_holds(db, converter)
        db.execute("DROP TABLE fusee_hold")
    if db.has_table("fusee_link"):
        _convert_links(db)
        db.execute("DROP TABLE fusee_link")


def _has_old(tables: altering.Tables, table: schema.Table, column: str) -> bool:
    return not {column, f"old_{column}"}.isdisjoint(tables.columns(table.name))


def _make_room(tables: altering.Tables, table: schema.Table, *, set_aside: str) -> None:
    tables.rename_column(table.name, set_aside, f"old_{set_aside}")
    tables.drop_indexes(table.name)
    tables.add_columns(table)


def _batches(db: Session, select: str) -> Iterator[list[Any]]:
    """`select` has `id` as its first column, and ends in a condition."""
    sql = f"{select} AND id > ? ORDER BY id LIMIT {BATCH}"
    last = -(1 << 63)  # another program may have chosen an id below zero
    while rows := db.query(sql, last):
        yield rows
        last = rows[-1][0]


def _convert(
    db: Session, table: str, row_type: Any, select: str, convert: Callable[[Any], Changes]
) -> None:
    for rows in _batches(db, select):
        by_columns = defaultdict(list)
        for row in map(row_type._make, rows):
            changes = convert(row)
            by_columns[tuple(changes)].append((row.id, *changes.values()))
        for columns, values in by_columns.items():
            db.update(table, ["id", *columns], values)


def _convert_tasks(db: Session) -> None:
    for app in db.column("SELECT DISTINCT app FROM fusee_task"):
        rows = []
        sql = "SELECT name, origin, spec FROM fusee_task WHERE app = ?"
        for name, origin, spec in db.query(sql, app):
            *fields, gate = json.loads(spec)
            if len(fields) == 4:  # name, kind, options and keyed; a converted one has more
                packed = PackedGate.parse(gate, name)
                rows.append((app, name, origin, _json([*fields, packed and packed.gate, []])))
        db.upsert("fusee_task", ["app", "name", "origin", "spec"], rows)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


class _OldSchedule(NamedTuple):
    id: int
    old_wish: str
    declared: str


_SCHEDULES = f"SELECT {', '.join(_OldSchedule._fields)} FROM fusee_schedule WHERE switch IS NULL"


def _schedule(row: _OldSchedule) -> Changes:
    declared = "on" if json.loads(row.declared).get("enabled", True) else "off"
    return {"switch": row.old_wish, "wish": None if row.old_wish == declared else row.old_wish}


class _OldFinished(NamedTuple):
    id: int
    app: str
    task: str
    queue: str | None
    priority: int | None
    state: int
    schedule: int | None
    old_gate: str | None
    unique_key: Any
    error_start: str | None
    not_repeated: bool | None
    last_outcome: str | None


_HISTORY = (
    f"SELECT {', '.join(_OldFinished._fields[:-3])}, substr(error, 1, 80), "
    f"replace(error, '{format_1.NOT_REPEATED}', '') <> error, "
    f"CASE WHEN state = {states.FAILED} THEN (SELECT outcome FROM fusee_attempt a "
    "WHERE a.job = fusee_history.id AND a.number = fusee_history.attempt) END "
    "FROM fusee_history NOT INDEXED WHERE end_reason IS NULL"
)


class _OldJob(NamedTuple):
    """On SQLite, a row that no node has admitted may have anything in any column."""

    id: int
    app: Any
    task: Any
    queue: Any
    priority: Any
    state: Any
    lane: Any
    attempt: Any
    failures: Any
    owner: Any
    schedule: Any
    old_gate: Any
    unique_key: Any
    options: Any
    is_stopped: bool
    is_behind_duplicate: bool | None


_CONVERTED = "converted"  # stands in the old lane, since any new column may keep its default
_JOBS = (
    f"SELECT {', '.join(_OldJob._fields[:-2])}, stop IS NOT NULL, "
    f"error = '{format_1.BEHIND_DUPLICATE}' FROM fusee_job NOT INDEXED "
    f"WHERE lane <> '{_CONVERTED}'"
)


class _Task(NamedTuple):
    kind: str
    options: dict[str, Any]
    has_schedule_gate: bool


class _Converter:
    """Converts the rows whose meaning depends on their task."""

    def __init__(self, db: Session) -> None:
        self._db = db
        self.task = lru_cache(maxsize=10_000)(self._read_task)

    def _read_task(self, app: str, name: str) -> _Task | None:
        spec = self._db.value("SELECT spec FROM fusee_task WHERE app = ? AND name = ?", app, name)
        if spec is None:
            return None
        _, kind, options, _, gate, *_ = json.loads(spec)
        return _Task(kind, options, has_schedule_gate=gate is not None)

    def finished_job(self, job: _OldFinished) -> Changes:
        reason = format_1.end_reason(
            job.state,
            job.error_start,
            aborted=job.last_outcome == "aborted",
            not_repeated=bool(job.not_repeated),
        )
        changes: Changes = {
            "end_reason": int(reason),
            "lane_kind": int(self._lane_kind_of(job)),
            "replaced_by": format_1.replaced_by(job.state, job.error_start),
        }
        if job.old_gate and (packed := PackedGate.parse(job.old_gate)):
            changes["limit_key"] = packed.limit_key
        if _is_key(job.unique_key):
            changes["unique_key"] = MarkedKey.parse(job.unique_key).key
        return changes

    def _lane_kind_of(self, job: _OldFinished) -> LaneKind:
        if job.queue is None or job.priority is None:  # it was malformed, or never admitted
            return LaneKind.NEW
        if job.schedule is not None:
            return LaneKind.SCHEDULES
        if job.queue == ALERTS_QUEUE:
            return LaneKind.ALERTS
        if task := self.task(job.app, job.task):
            return LaneKind.COMMANDS if task.kind == "command" else LaneKind.FUNCTIONS
        return LaneKind.NEW

    def job(self, job: _OldJob) -> Changes:
        kind = format_1.lane_kind(job.lane)
        is_new = kind is LaneKind.NEW or not isinstance(job.queue, str)
        return {"lane": _CONVERTED} | (_unadmitted(job) if is_new else self._admitted(job, kind))

    def _admitted(self, job: _OldJob, kind: LaneKind) -> Changes:
        options = _options_of(job)
        changes: Changes = {**Lane(kind, job.queue).columns, "checked": 1}
        changes |= _standing(job, is_loop="idle" in options)
        if packed := PackedGate.parse(job.old_gate, job.task):
            changes["limit_key"] = packed.limit_key
            if job.state != format_1.WAITING:  # it comes to its gate when it has been released
                changes["gate"] = self._gate_of(job, kind, packed).id(job.app, packed.limit_key)
        elif changes["wait_reason"] == WaitReason.GATE:
            changes |= _READY  # a worker has to compute its keys first
        if job.is_behind_duplicate:
            changes["error"] = None
            if job.state == states.SCHEDULED:
                changes |= _READY | {"gate": None}  # its claim finds out what it waits for
        changes |= _unique_key(job)
        if job.unique_key is None and job.old_gate == format_1.UNKEYED:
            task = self.task(job.app, job.task)
            if task and (task.options | options).get("unique") is True:
                changes["options"] = _json(options | {"unique": True})
        if job.is_stopped:
            changes["stop_reason"] = int(EndReason.BY_HAND)
        return changes

    def _gate_of(self, job: _OldJob, kind: LaneKind, packed: PackedGate) -> Gate:
        """Numbers in a gate came from `using`, unless it was a schedule's or an alert's."""
        gate, task = packed.gate, self.task(job.app, job.task)
        if packed.is_group or kind in (LaneKind.SCHEDULES, LaneKind.ALERTS):
            return gate
        if task and task.has_schedule_gate:
            return gate
        return gate._replace(is_override=bool(gate.limit or gate.rate))


_READY: Changes = {"state": states.READY, "wait_reason": None}


def _is_key(value: object) -> bool:
    return isinstance(value, str) and value.isascii()


def _options_of(job: _OldJob) -> dict[str, Any]:
    """Options that cannot be read are left for admission to refuse."""
    try:
        options = json.loads(job.options or "{}")
    except (ValueError, TypeError, RecursionError):
        return {}
    return options if isinstance(options, dict) else {}


def _standing(job: _OldJob, *, is_loop: bool) -> Changes:
    if job.state == states.RUNNING and job.owner is not None:
        return {"state": states.RUNNING, "wait_reason": None}
    if job.state == format_1.WAITING:
        reason = WaitReason.DEPENDENCIES
    elif job.state == states.BLOCKED:
        reason = WaitReason.GATE
    elif job.state != states.SCHEDULED:
        return _READY | {"owner": None}
    elif job.failures:
        reason = WaitReason.RETRY
    else:
        reason = WaitReason.LOOP_PAUSE if is_loop else WaitReason.DELAY
    return {"state": reason.state, "wait_reason": int(reason), "owner": None}


def _unique_key(job: _OldJob) -> Changes:
    if not _is_key(job.unique_key):
        return {}
    key, is_held = MarkedKey.parse(job.unique_key)
    return {"unique_key": key, "holds_key": 1 if is_held else None}


def _lane_of_retried(job: _OldJob) -> Changes:
    """A retry by hand was admitted again. Now admission is not for schedules' runs and alerts."""
    if not isinstance(job.queue, str) or not isinstance(job.priority, int):
        return {}
    if job.schedule is not None:
        kind = LaneKind.SCHEDULES
    elif job.attempt and job.queue == ALERTS_QUEUE:
        kind = LaneKind.ALERTS
    else:
        return {}
    return {**Lane(kind, job.queue).columns, "place": -job.priority, "by_hand": 1}


def _unadmitted(job: _OldJob) -> Changes:
    changes: Changes = {**UNADMITTED.columns, **_READY, "owner": None}
    if job.state in (states.SCHEDULED, format_1.WAITING):
        changes |= _standing(job, is_loop=False)
    changes |= _unique_key(job) | _lane_of_retried(job)
    options = _options_of(job)
    if (limit_key := format_1.limit_key(options.pop(format_1.CARRIED_KEY, None))) is not None:
        changes |= {"limit_key": limit_key, "options": _json(options) if options else None}
    return changes


def _keep_one_holder(db: Session) -> None:
    """If a release changed a task's `unique_until`, two jobs may hold one key, one with a marker.

    The earlier one gives it up, in format 1's way. This needs format 1's index.
    """
    pairs = db.query(
        f"SELECT a.id, b.id, b.unique_key FROM fusee_job a {db.joins} fusee_job b "
        "WHERE b.unique_key = replace(a.unique_key, '+', '') AND a.id <> b.id"
    )
    for *jobs, key in pairs:
        earlier = min(jobs)
        db.execute("UPDATE fusee_job SET unique_key = ? WHERE id = ?", f"{key}#{earlier}", earlier)


def _mark_triggered_runs(db: Session) -> None:
    db.execute(
        "UPDATE fusee_job SET by_hand = 1 WHERE schedule IS NOT NULL "
        "AND id IN (SELECT job FROM fusee_event WHERE kind = 'triggered')"
    )


def _convert_holds(db: Session, converter: _Converter) -> None:
    """One with no weight only asked for a look at its gate, which a node takes when it starts."""
    db.execute("DELETE FROM fusee_start")
    now = db.now()
    select = "SELECT id, app, gate, ends, weight FROM fusee_hold NOT INDEXED WHERE weight > 0"
    for holds in _batches(db, select):
        rows = []
        for _, app, text, ends, weight in holds:
            if not (packed := PackedGate.parse(text)):
                continue
            gate, task = packed.gate, converter.task(app, packed.gate.name)
            rate = gate.rate or (task and task.options.get("rate"))
            period = int(parse_rate(rate)[1] * SECOND) if rate else 0
            began = min(now, ends - period - format_1.HOLD_MARGIN)
            gate = gate._replace(is_override=gate.rate is not None)
            rows.append((app, gate.id(app, packed.limit_key), began, ends, weight))
        db.insert("fusee_start", ["app", "gate", "began", "ends", "jobs"], rows)


def _convert_links(db: Session) -> None:
    """Each job that has links gets a barrier of its own."""
    for table in schema.DEPENDENCIES:
        db.execute(f"DELETE FROM {table.name}")
    db.execute("INSERT INTO fusee_barrier (id) SELECT DISTINCT job FROM fusee_link")
    db.execute(
        "INSERT INTO fusee_need (barrier, job, status) SELECT job, needs, "
        f"CASE met WHEN {format_1.LINK_MET} THEN 0 WHEN {format_1.LINK_UNMET} THEN 1 ELSE 2 END "
        "FROM fusee_link ORDER BY job, needs"
    )
    db.execute(
        "INSERT INTO fusee_dependent (job, barrier, status) SELECT id, id, CASE "
        "WHEN (SELECT wait_reason FROM fusee_job j WHERE j.id = b.id) "
        f"= {WaitReason.DEPENDENCIES} THEN 0 "
        "WHEN (SELECT end_reason FROM fusee_history h WHERE h.id = b.id) "
        f"= {EndReason.DEPENDENCY_FAILED} THEN 2 ELSE 1 END FROM fusee_barrier b"
    )
