"""Adds, changes and removes data schedules.

There may be one for each of an application's users. So nothing here locks the app or makes the
nodes read their tasks again: a node finds a data schedule by its cursor alone.

On a server, a caller's transaction must not lock a schedule, or nodes would wait for its commit.
It inserts a request instead. Whoever next looks at that name applies the request, and a todo sees
to it that some node does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations import targets
from fusee.model.jobs.lanes import LaneKind
from fusee.model.nodes.hosts import placement_of
from fusee.model.schedules import plans
from fusee.model.schedules.data import DataSchedule, Request, checked, parse_options
from fusee.model.schedules.plans import ON, Plan
from fusee.store import catalog, todo
from fusee.store.catalog import DATA, RETIRED, canonical
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import control, rulebook, transitions
from fusee.store.jobs.change import Change
from fusee.store.jobs.rules import overlap
from fusee.store.schedules import firing, schedule_rows
from fusee.store.schedules.declarations import first_boot
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.store.todo import Todo, TodoKind

_BATCH = 500  # requests in one transaction
_BY_NAME = (
    "FROM fusee_schedule_request INDEXED BY fusee_schedule_request_name WHERE app = ? AND name = ?"
)
_decode = msgspec.json.Decoder(Request).decode


def submit(db: Session, app: str, request: Request) -> bool:
    """In a transaction of ours or of the caller's. Says whether it changes anything."""
    if db.may_only_insert:
        return _leave_request(db, app, request)
    change = rulebook.begin(db, app)
    changed = carry_out(change, request)
    change.close()
    return changed


def carry_out(change: Change, request: Request) -> bool:
    apply_requests_for(change, request.name)
    row = schedule_rows.find(change.db, change.app, request.name, lock=True)
    _check_names(change.db, change.app, request, row)
    changed = _would_change(request, _schedule_of(row))
    if changed:
        _insert(change, _change_existing(change, request, row))
    return changed


def _leave_request(db: Session, app: str, request: Request) -> bool:
    def read_committed(own: Session) -> tuple[dict[int, str], ScheduleRow | None]:
        # In this order, a request that a node applies meanwhile is seen in one of the two.
        waiting = dict(own.query(f"SELECT id, request {_BY_NAME}", app, request.name))
        row = schedule_rows.find(own, app, request.name)
        _check_names(own, app, request, row)
        return waiting, row

    waiting, row = db.read_elsewhere(read_committed)
    waiting |= dict(db.query(f"SELECT id, request {_BY_NAME}", app, request.name))
    present = _decode(waiting[max(waiting)]).schedule if waiting else _schedule_of(row)
    changed = _would_change(request, present)
    # It is stored even if it changes nothing now, since another request may commit before it.
    columns = ["app", "name", "request"]
    db.insert("fusee_schedule_request", columns, [(app, request.name, canonical(request))])
    todo.add(db, app, [Todo(TodoKind.APPLY_SCHEDULE_REQUESTS)])
    return changed


def _schedule_of(row: ScheduleRow | None) -> DataSchedule | None:
    if row is None:
        return None
    options, call = msgspec.json.decode(row.declared), msgspec.json.decode(row.call_options or "{}")
    return DataSchedule(row.task_name, row.args or "{}", options, call)


def _would_change(request: Request, present: DataSchedule | None) -> bool:
    if canonical(request.schedule) == canonical(present):
        return False
    if request.schedule and present and not request.replace:
        raise UsageError(
            f"There is already a schedule {request.name!r}, with another call or other options. "
            "Pass replace=True, or --replace, to change it."
        )
    return True


def _check_names(db: Session, app: str, request: Request, row: ScheduleRow | None) -> None:
    if row and not row.is_data:
        raise name_is_taken(row.name) if request.schedule else is_not_data(row.name)
    if request.schedule is None:
        return
    found = catalog.lookup(db, app, request.name)
    if row is None and found and found[1] != RETIRED:
        raise name_is_taken(request.name)
    target = schedule_rows.find(db, app, request.schedule.task)
    if target and not (target.retired or target.is_data):
        raise is_a_schedule(target.name)


def name_is_taken(name: str) -> UsageError:
    return UsageError(
        f"{name!r} is the name of a task or a command, or of a schedule that is declared; a "
        f"schedule that is data needs one of its own, such as '{name}:7'."
    )


def is_not_data(name: str) -> UsageError:
    return UsageError(
        f"{name!r} was not added with app.schedules.add. Take a declared schedule out of its "
        f"declaration, and remove a stored command with `fusee remove {name}`."
    )


def is_a_schedule(task: str) -> UsageError:
    return UsageError(
        f"{task} has a schedule of its own. Give the work a task without one, and schedule that."
    )


# Requests that callers' transactions have left.


def has_requests(db: Session, app: str, name: str | None = None) -> bool:
    if not db.dialect.is_server:
        return False
    if name is None:
        return bool(_oldest_requests(db, app, 1))
    return bool(db.query(f"SELECT 1 {_BY_NAME} LIMIT 1", app, name))


def _oldest_requests(db: Session, app: str, limit: int) -> list[int]:
    source = "FROM fusee_schedule_request INDEXED BY fusee_schedule_request_app"
    return db.column(f"SELECT id {source} WHERE app = ? ORDER BY id LIMIT ?", app, limit)


def apply_requests_for(change: Change, name: str) -> None:
    if change.db.dialect.is_server and name.isprintable():
        _apply_requests(change, change.db.column(f"SELECT id {_BY_NAME}", change.app, name))


def apply_oldest_requests(change: Change) -> None:
    ids = _oldest_requests(change.db, change.app, _BATCH)
    _apply_requests(change, ids)
    if len(ids) == _BATCH:
        change.todos.append(Todo(TodoKind.APPLY_SCHEDULE_REQUESTS))


def _apply_requests(change: Change, ids: list[int]) -> None:
    """They are locked by id: on MySQL a search would wait for those not yet committed."""
    if not ids:
        return
    db = change.db
    sql = "SELECT request FROM fusee_schedule_request NOT INDEXED WHERE id IN ?"
    requests = list(map(_decode, db.column(f"{sql} ORDER BY id FOR UPDATE", ids)))
    db.delete("fusee_schedule_request", "id", ids)
    while requests:  # Each round takes the earliest request for each name.
        first = {request.name: request for request in reversed(requests)}
        requests = [request for request in requests if first[request.name] is not request]
        sql = "SELECT id FROM fusee_schedule WHERE app = ? AND name IN ?"
        rows = schedule_rows.locked(db, db.column(sql, change.app, list(first)))
        by_name, new = {row.name: row for row in rows}, []
        for request in first.values():
            if _is_still_wanted(change, request, by_name.get(request.name)):
                new += _change_existing(change, request, by_name.get(request.name))
        _insert(change, new)


def _is_still_wanted(change: Change, request: Request, row: ScheduleRow | None) -> bool:
    """Someone else may have taken the name while the caller's transaction was open."""
    try:
        if row and not row.is_data:
            raise name_is_taken(request.name)
        return _would_change(request, _schedule_of(row))
    except UsageError as error:
        change.note(request.name, "edited", f"a transaction's change was refused: {error}")
        return False


# The changes themselves.


def _change_existing(change: Change, request: Request, row: ScheduleRow | None) -> list[Request]:
    """Returns the request if there is nothing to change, and a row is to be inserted instead."""
    if row is None:
        return [request]
    if request.schedule is None:
        remove(change, row)
    else:
        row.task, row.args = request.schedule.task, request.schedule.args
        row.call_options = canonical(request.schedule.call_options)
        _set_options(change, row, request.schedule.options)
    return []


def _insert(change: Change, requests: Sequence[Request]) -> None:
    now, rows = change.now, []
    for name, schedule, zone, _ in requests:
        assert schedule is not None
        declared, switch = canonical(schedule.options), plans.switch_of(schedule.options, None)
        cursor = plans.plan_of(declared, None, zone).next_after(name, now) if switch == ON else None
        call = schedule.task, schedule.args, canonical(schedule.call_options)
        booted = first_boot(schedule.options, DATA, now)
        placed = schedule_rows.placement_columns(schedule.options)
        rows.append((name, zone, switch, cursor, booted, declared, *placed, *call))
        change.version |= _has_alert_options(schedule.options)
    columns = ["name", "zone", "switch", "next_run", "booted", "declared", "hosts", "placement"]
    _announce_placements(
        change, [request.schedule.options for request in requests if request.schedule]
    )
    shared = {"app": change.app, "origin": DATA, "created": now, "changed": now, "aimed": now}
    change.db.insert(
        "fusee_schedule", [*columns, "task", "args", "call_options"], rows, shared=shared
    )


def _announce_placements(change: Change, schedules: list[dict[str, Any]]) -> None:
    """A node looks only at the placements that it knows of, so it must hear of a new one."""
    sql = "SELECT 1 FROM fusee_schedule WHERE app = ? AND placement = ? LIMIT 1"
    for _, key in set(map(schedule_rows.placement_columns, schedules)):
        change.version |= bool(key) and not change.db.query(sql, change.app, key)


def _has_alert_options(options: Mapping[str, Any]) -> bool:
    """Nodes keep those in memory, so they must hear of a change to them."""
    return not options.keys().isdisjoint(targets.OPTIONS)


def edit(change: Change, row: ScheduleRow, values: Mapping[str, Any]) -> bool:
    """An edit changes the schedule itself, since there is no declaration to keep it apart from."""
    edits = parse_options(values)
    old = msgspec.json.decode(row.declared)
    options = checked(opts.merged(plans.with_edits(old, edits)))
    if canonical(options) == row.declared:
        return False
    _set_options(change, row, options)
    return True


def _set_options(change: Change, row: ScheduleRow, options: dict[str, Any]) -> None:
    """A person's switch stands, and so does the cursor unless the times have changed."""
    before, was_active, now = row.plan, row.active, change.now
    if row.wish == ON and opts.get(before.options, "enabled") > opts.get(options, "enabled"):
        row.wish = None  # whoever wrote `enabled=False` has spoken last
    row.declared, row.changed, row.backoff = canonical(options), now, 0
    if not (options.get("reboot") and row.booted):
        row.booted = first_boot(options, DATA, now)
    row.update_switch()
    _announce_placements(change, [options])
    row.update_placement()
    if was_active != row.active or row.plan.rule_for(row.name) != before.rule_for(row.name):
        row.aim(now)
    schedule_rows.save(change.db, [row])
    _reconsider_runs(change, row, before)
    change.version |= _has_alert_options(before.options) or _has_alert_options(options)


def _reconsider_runs(change: Change, row: ScheduleRow, before: Plan) -> None:
    """Runs that are already due keep their arguments, but follow a new queue, window or overlap."""
    if not (ids := firing.unfinished(change, row, waiting_only=True)):
        return
    if (row.plan.lane, row.plan.priority) != (before.lane, before.priority):
        task = change.catalog.task(change.db, row.task_name)
        options = opts.merged(task.options if task else {}, row.plan.options)
        queue, priority = opts.get(options, "queue"), opts.get(options, "priority")
        for run in transitions.lock(change, ids):
            if run.lane_kind == LaneKind.NEW:  # admission will choose its lane by these
                transitions.set_queue(change, run, queue, priority)
            else:
                lane = run.lane._replace(queue=queue, hosts=placement_of(options))
                transitions.move_to_queue(change, [run], lane, priority)
    control.reconsider_windows(change, ids)
    overlap.release(change, [row.id])


def remove(change: Change, row: ScheduleRow) -> None:
    """Its history stays, and a running job may finish."""
    firing.withdraw_waiting(change, row, overlap.REMOVED)
    change.db.execute("DELETE FROM fusee_schedule WHERE id = ?", row.id)
    change.version |= _has_alert_options(row.plan.options)
