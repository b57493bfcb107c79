"""Makes the jobs of due schedules, and moves their cursors in the same transaction."""

from collections.abc import Sequence
from typing import Any

import msgspec

from fusee.errors import UsageError
from fusee.model import states
from fusee.model.jobs.lanes import encode_placement
from fusee.model.nodes.coverage import Obstacle
from fusee.model.schedules import data, due
from fusee.model.schedules.due import Busy
from fusee.store import resource_lines
from fusee.store.catalog import canonical
from fusee.store.jobs import control, insert, transitions
from fusee.store.jobs.change import Change, Event
from fusee.store.jobs.insert import DataRun, Run
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.store.todo import Todo, TodoKind
from fusee.timing.moments import SECOND

BATCH = 1000
_LOOP_CHECK = 5 * SECOND  # a loop at full strength looks again, in case a job was cancelled
_UNREADABLE_CHECK = 10 * SECOND
_CLOCK_JUMP = 600 * SECOND
_MOST_RUNS = 2000
_ENOUGH = 300  # unfinished jobs to see of one schedule: more than a loop has workers
_IDLE = Busy()
# A run is under way during its durable waits too.
_STATE = f"CASE WHEN resumes IS NULL THEN state ELSE {states.RUNNING} END"
_BUSY = f"id, {_STATE}, COALESCE(started, created) FROM fusee_job"


def fire_due(change: Change, placement: int) -> None:
    """A node fires only what its host may run, so to a schedule a lost host is downtime."""
    rows = schedule_rows.select(
        change.db,
        "INDEXED BY fusee_schedule_next WHERE app = ? AND placement = ? AND next_run <= ? "
        f"ORDER BY next_run LIMIT {BATCH} FOR UPDATE SKIP LOCKED",
        change.app,
        placement,
        change.now,
    )
    if not rows:
        return
    # The clock may have jumped. This has its time noted, so that a node which starts after a crash
    # can tell if it has been set back since.
    change.signals |= change.now - (rows[0].next_run or 0) > _CLOCK_JUMP
    readable = [row for row in rows if _is_readable(change, row)]
    groups = _full_groups(change, readable)
    _fire_data(change, [row for row in readable if row.is_data], groups)
    readable = [row for row in readable if not row.is_data]
    gates = {row.id: row.gate(change.app) for row in readable}
    busy = _unfinished_at(change, gates)
    runs = []
    for row in readable:
        gate = gates[row.id]
        for moment in _fire(change, row, busy.get(gate, _IDLE), groups):
            runs.append(run_of(row, moment, gate, is_blocked=gate in busy))
            if gate is not None:
                busy.setdefault(gate, _IDLE)  # the next run for this gate queues behind this one
    add_runs(change, runs, by_hand=False)
    schedule_rows.save(change.db, rows, ["next_run", "aimed", "skip_kind", "skip_since"])


def _fire_data(change: Change, rows: list[ScheduleRow], groups: dict[str, Busy]) -> None:
    if not rows:
        return
    sql = f"SELECT schedule, {_BUSY} INDEXED BY fusee_job_schedule WHERE schedule IN ?"
    busy = _busy_by_key(_some_of_each(change, sql, [row.id for row in rows]))
    runs = [
        data_run_of(row, moment)
        for row in rows
        for moment in _fire(change, row, busy.get(row.id, _IDLE), groups)
    ]
    change.readied |= bool(runs)
    insert.insert_data_runs(change.db, change.app, runs, by_hand=False)


def data_run_of(row: ScheduleRow, moment: int) -> DataRun:
    call = msgspec.json.decode(row.call_options or "{}")
    options = data.run_options(row.plan.options, call)
    return DataRun(
        row.id, row.task_name, moment, row.args or "{}", canonical(options) if options else None
    )


def _is_readable(change: Change, row: ScheduleRow) -> bool:
    """One schedule whose rule this node cannot read, as for want of its zone, stops no other."""
    try:
        plan = row.plan
    except UsageError as error:
        reason = f"a node could not read its rule: {error}"
        slot = row.next_run or change.now
        _note_skip(change, row, due.Skipped(due.MISSED, 1, slot, slot, reason), _IDLE)
        row.next_run, row.aimed = change.now + _UNREADABLE_CHECK, None
        return False
    if not row.is_data:
        change.catalog.remember_schedule(row.name, plan)
    return True


def _fire(change: Change, row: ScheduleRow, busy: Busy, groups: dict[str, Busy]) -> list[int]:
    """Moves its cursor, and returns the times for which it makes a job."""
    plan = row.plan
    if group := groups.get(plan.options.get("group", "")):
        busy = busy.in_group(group)
    firing = due.fire(row.name, plan, row.next_run or 0, change.now, busy, row.backoff)
    if firing.runs and _would_outwait_maintenance(change, row):
        reason = "its host is in maintenance, and missed is 'skip'"
        times = due.Skipped(due.MISSED, len(firing.runs), firing.runs[0], firing.runs[-1], reason)
        firing = firing._replace(runs=[], skipped=[*firing.skipped, times])
    for skipped in firing.skipped:
        _note_skip(change, row, skipped, busy)
    if firing.runs:
        row.skip_kind = row.skip_since = None
        if busy.oldest and plan.options.get("overlap") == "replace":
            control.withdraw(change, unfinished(change, row), "replaced by the schedule's next run")
    row.next_run, row.aimed = firing.next_run, change.now
    if plan.loops and row.next_run is None:
        row.next_run = change.now + _LOOP_CHECK
    return firing.runs


def _would_outwait_maintenance(change: Change, row: ScheduleRow) -> bool:
    """This node may fire a schedule whose task or queue only a host in maintenance has."""
    catalog, plan = change.catalog, row.plan
    if not (catalog.maintenance.current and plan.rule and plan.options.get("missed") == "skip"):
        return False
    lane = plan.lane._replace(task=row.task_name)
    return Obstacle.MAINTENANCE in catalog.coverage(change.db).obstacles(lane)


def _full_groups(change: Change, rows: list[ScheduleRow]) -> dict[str, Busy]:
    """Of these schedules' groups, those that could not start a further run now."""
    if not (names := {row.plan.options["group"] for row in rows if "group" in row.plan.options}):
        return {}
    db, catalog = change.db, change.catalog
    holders, waiters = resource_lines.holders(db, catalog), resource_lines.waiters(db, catalog)
    full = {}
    for name in names:
        running, waiting = holders.get(name, []), waiters.get(name, [])
        limit = catalog.resource(db, name, {"limit": 1}).limit
        if limit and len(running) + len(waiting) >= limit:
            first = (running or waiting)[0]
            full[name] = Busy(len(running), len(waiting), first.id, first.since)
    return full


def _unfinished_at(change: Change, gates: dict[int, int | None]) -> dict[int | None, Busy]:
    """For the gate of each schedule, the unfinished jobs that are at it or on their way there."""
    gated = {schedule: gate for schedule, gate in gates.items() if gate is not None}
    if not gated:
        return {}
    columns = f"gate, {_BUSY} INDEXED BY"
    by_gate = f"SELECT {columns} fusee_job_gate WHERE gate IN ? ORDER BY gate, state"
    jobs = _some_of_each(change, by_gate, list(set(gated.values())))
    # A run that no node would start has left its gate, and after an edit one may still be at the
    # old gate. Both count against their own schedule.
    by_schedule = f"SELECT schedule, {columns} fusee_job_schedule WHERE schedule IN ?"
    for schedule, own_gate, *rest in _some_of_each(change, by_schedule, list(gated)):
        if own_gate != gated[schedule]:
            jobs.append((gated[schedule], *rest))
    return _busy_by_key(jobs)


def _busy_by_key(jobs: list[Any]) -> dict[int | None, Busy]:
    """Each row has a gate or a schedule, and then the columns of `_BUSY`."""
    found: dict[int | None, Busy] = {}
    for key, job, state, since in jobs:
        busy, is_running = found.get(key, _IDLE), state == states.RUNNING
        if not busy.oldest or (is_running and not busy.running):
            busy = busy._replace(oldest=job, since=since)
        if is_running:
            found[key] = busy._replace(running=busy.running + 1)
        else:
            found[key] = busy._replace(waiting=busy.waiting + 1)
    return found


def _some_of_each(change: Change, sql: str, keys: list[int]) -> list[Any]:
    """The rows for all the keys; but of a key that has very many, only the first."""
    limit = 2 * len(keys) + _ENOUGH
    rows = change.db.query(f"{sql} LIMIT ?", keys, limit)
    if len(rows) < limit or len(keys) == 1:
        return rows
    half = len(keys) // 2
    return _some_of_each(change, sql, keys[:half]) + _some_of_each(change, sql, keys[half:])


def run_of(row: ScheduleRow, moment: int, gate: int | None, *, is_blocked: bool) -> Run:
    plan = row.plan
    return Run(
        row.id, row.name, moment, plan.lane, plan.priority, plan.job_options, gate, is_blocked
    )


def add_runs(change: Change, runs: Sequence[Run], *, by_hand: bool) -> list[int]:
    change.readied |= bool(runs)
    ids = insert.insert_runs(change.db, change.app, runs, by_hand=by_hand)
    sharing = [
        job
        for job, run in zip(ids, runs, strict=True)
        if change.catalog.terms(change.db, run.task, run.options).resources
    ]
    transitions.announce_arrival(change, transitions.lock(change, sharing))
    return ids


def unfinished(change: Change, row: ScheduleRow, waiting_only: bool = False) -> list[int]:
    """A batch of its runs. Only with overlap="allow" can there be more."""
    sql = "SELECT id FROM fusee_job INDEXED BY fusee_job_schedule WHERE schedule = ?"
    if waiting_only:
        sql += f" AND state <> {states.RUNNING} AND resumes IS NULL"
    return change.db.column(f"{sql} LIMIT {_MOST_RUNS}", row.id)


def withdraw_waiting(change: Change, row: ScheduleRow, message: str) -> None:
    ids = unfinished(change, row, waiting_only=True)
    control.withdraw(change, ids, message)
    if len(ids) < _MOST_RUNS:
        return
    if row.is_data:  # the other jobs of its task are not its own
        withdraw_waiting(change, row, message)
    else:
        control.withdraw_task(change, row.name, message, running_too=False)


def requeue(change: Change, row: ScheduleRow) -> None:
    """Moves a batch of its runs to its queue and hosts, and leaves a todo if there may be more.

    A run that stayed in a queue which nobody serves would hold up all the later ones.
    """
    lane, priority = row.plan.lane, row.plan.priority
    ids = change.db.column(
        "SELECT id FROM fusee_job INDEXED BY fusee_job_schedule WHERE schedule = ? "
        f"AND (queue <> ? OR priority <> ? OR COALESCE(hosts, '') <> ?) LIMIT {_MOST_RUNS}",
        *(row.id, lane.queue, priority, encode_placement(lane.hosts) or ""),
    )
    transitions.move_to_queue(change, transitions.lock(change, ids), lane, priority)
    if len(ids) == _MOST_RUNS:
        change.todos.append(Todo(TodoKind.REQUEUE_RUNS, row.id))


def go_on_requeueing(change: Change, todo: Todo) -> None:
    for row in schedule_rows.locked(change.db, [todo.subject]):
        requeue(change, row)


def _note_skip(change: Change, row: ScheduleRow, skipped: due.Skipped, busy: Busy) -> None:
    """Times that are skipped one after another, for one cause, share a record."""
    if row.skip_kind != skipped.kind or row.skip_since is None:
        row.skip_kind, row.skip_since = skipped.kind, skipped.first
    job = busy.oldest if skipped.kind == due.OVERLAP else None
    detail = f"skipped: {skipped.reason}"
    change.events.append(
        Event(row.name, row.skip_since, skipped.kind, skipped.last, skipped.times, job, detail)
    )
