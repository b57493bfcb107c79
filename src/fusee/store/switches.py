"""What an operator does to schedules."""

from collections.abc import Mapping
from typing import Any

import msgspec

from fusee.errors import NotFound, UsageError, suggest
from fusee.model import options as opts
from fusee.model import schedules
from fusee.model.schedules import OFF, ON, STOP, check_rule, gate_of, with_edits
from fusee.model.tasks import ScheduleSpec, TaskSpec
from fusee.store import catalog, control, declarations, firing, schedule_rows
from fusee.store.catalog import STORED, canonical
from fusee.store.change import Change
from fusee.store.schedule_rows import ScheduleRow


def _locked(change: Change, name: str) -> ScheduleRow:
    return schedule_rows.named(change.db, change.app, name, lock=True)


def switch(change: Change, name: str, wish: str, by: str = "an operator") -> None:
    row = _locked(change, name)
    was_active, row.wish, row.changed = row.active, wish, change.now
    if wish == ON:
        row.halted, row.failures, row.backoff, row.reason = 0, 0, 0, None
    if not (was_active and row.active):
        row.aim(change.now)
    if wish != ON:
        jobs = firing.unfinished(change, row, waiting_only=wish == OFF)
        if (
            wish == STOP
            and (gate := gate_of(name, row.plan.options))
            and "group" not in row.plan.options
        ):
            jobs += [busy.oldest for busy in firing.busy_gates(change, [gate]).values()]
        if wish == STOP or row.plan.loops:
            control.cancel(change, jobs, f"its schedule was {_DONE[wish]} by {by}")
    schedule_rows.save(change.db, [row])
    change.note(name, wish, f"{_DONE[wish]} by {by}")


_DONE = {ON: "switched on", OFF: "switched off", STOP: "stopped"}


def trigger(change: Change, name: str) -> tuple[int, bool]:
    """The job that runs it now, and whether this call made that job."""
    row = _locked(change, name)
    options = row.plan.options
    gate = gate_of(name, options)
    # Where runs may follow or overlap one another, only one that has not started stands in.
    if options.get("overlap", "skip") == "skip" and gate:
        pending = [busy.oldest for busy in firing.busy_gates(change, [gate]).values()]
    else:
        pending = firing.unfinished(change, row, waiting_only=True)
    if pending:
        control.retry(change, pending[:1])  # ends a wait for a retry
        return pending[0], False
    if options.get("overlap") == "replace":
        control.cancel(change, firing.unfinished(change, row), "replaced by a triggered run")
    [job] = firing.insert_runs(change, [(row, gate, change.now)])
    change.note(name, "triggered", f"triggered by hand as job {job}", job)
    return job, True


def edit(
    change: Change,
    name: str,
    values: Mapping[str, Any],
    next_run: int | None = None,
    by: str = "an operator",
) -> None:
    """A stored command takes the changes as its own; a declaration keeps them on top of it."""
    task, origin = catalog.lookup(change.db, change.app, name) or (None, None)
    row = schedule_rows.find(change.db, change.app, name, lock=True)
    if task and origin == STORED:
        before = with_edits(stored_options(task, row), values)
        store_command(change, *schedules.command_specs(name, opts.merged(before)))
        if row is None and next_run is None:
            return
        row = _locked(change, name)
    else:
        row = row or _locked(change, name)
        _edit_declared(change, row, values)
    if next_run is not None:
        if not row.active:
            raise UsageError(
                f"{name!r} makes no jobs now, so it has no next run; switch it on first."
            )
        row.next_run, row.backoff = next_run, 0
    row.changed = change.now
    schedule_rows.save(change.db, [row])
    changed = ", ".join([*values, *["next run"] * (next_run is not None)])
    change.note(name, "edited", f"{changed} changed by {by}")


def _edit_declared(change: Change, row: ScheduleRow, values: Mapping[str, Any]) -> None:
    if fixed := [name for name in values if name in opts.COMMAND]:
        raise UsageError(
            f"{row.name!r} is declared in code or a file, so its {fixed[0]} cannot be edited here; "
            "change the declaration and reload."
        )
    allowed = [*schedules.OPTIONS, *(opts.LOOP if row.plan.loops else ())]
    parsed = opts.parse(values, [name for name in allowed if name != "enabled"])
    edits = with_edits(msgspec.json.decode(row.edits or "{}"), parsed)
    checked = check_rule(opts.merged(msgspec.json.decode(row.declared), edits))
    before = row.plan
    row.edits = canonical({name: checked.get(name) for name in edits})
    if row.plan.rule_for(row.name) != before.rule_for(row.name) or row.plan.loops:
        row.aim(change.now)


def stored_options(task: TaskSpec, row: ScheduleRow | None) -> dict[str, Any]:
    """All the options of a stored command, as `command_specs` takes them."""
    return task.options | (msgspec.json.decode(row.declared) if row else {})


def store_command(change: Change, task: TaskSpec, schedule: ScheduleSpec | None) -> bool:
    """Adds or replaces a command that lives in the database. Says whether anything changed."""
    db, app = change.db, change.app
    declarations.lock_app(change)
    row = schedule_rows.find(db, app, task.name, lock=True)
    _refuse_declared(change, task.name, row)
    changed = catalog.save(db, app, [task], STORED)
    change.version |= changed
    if schedule:
        return declarations.save_schedules(change, [schedule], STORED) or changed
    if row:
        _drop_schedule(change, row)
    return changed


def remove(change: Change, name: str) -> None:
    """Its history stays, and a running job may finish."""
    db, app = change.db, change.app
    row = schedule_rows.find(db, app, name, lock=True)
    if row is None and catalog.lookup(db, app, name) is None:
        hint = suggest(name, catalog.names(db, app)[:2000]) or " `fusee status` lists them."
        raise NotFound(f"There is no schedule or command {name!r} in {db.dialect.shown}.{hint}")
    _refuse_declared(change, name, row)
    if row:
        _drop_schedule(change, row)
    db.execute("DELETE FROM fusee_task WHERE app = ? AND name = ?", app, name)
    change.note(name, "removed", "removed by an operator")
    change.version = True


def _drop_schedule(change: Change, row: ScheduleRow) -> None:
    control.cancel(
        change, firing.unfinished(change, row, waiting_only=True), "its schedule was removed"
    )
    change.db.execute("DELETE FROM fusee_schedule WHERE id = ?", row.id)


def _refuse_declared(change: Change, name: str, row: ScheduleRow | None) -> None:
    found = catalog.lookup(change.db, change.app, name)
    if found and found[1] != STORED and not (row and row.retired):
        raise UsageError(
            f"{name!r} is declared in code or a file, and would come back at the next start. "
            f"Change it there, or use `fusee off {name}`."
        )
