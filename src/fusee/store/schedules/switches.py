"""What an operator does to schedules."""

from collections.abc import Mapping
from typing import Any

import msgspec

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model import states
from fusee.model.declarations.stored import stored_specs
from fusee.model.schedules import plans
from fusee.model.schedules.plans import OFF, ON, STOP, check_rule, with_edits
from fusee.store import catalog
from fusee.store.catalog import STORED, canonical
from fusee.store.jobs import control, insert, reviews
from fusee.store.jobs.change import Change
from fusee.store.schedules import data_schedules, declarations, firing, host_copies, schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.store.schedules.stored_commands import IMPORTED, store_command, stored_options

_DONE = {ON: "switched on", OFF: "switched off", STOP: "stopped"}


def _locked(change: Change, name: str) -> ScheduleRow:
    data_schedules.apply_requests_for(change, name)
    return schedule_rows.named(change.db, change.app, name, lock=True)


def switch(change: Change, name: str, wish: str, by: str = "an operator") -> None:
    row = _locked(change, name)
    has_error = row.halted or row.failures
    is_news = row.wish != wish or (wish == ON and has_error)
    was_active, row.wish = row.active, wish
    if is_news:
        row.changed = change.now
    row.update_switch()
    if row.origin == STORED:  # it is no longer as it was imported, so `import --on` leaves it
        row.declared = canonical(opts.merged(msgspec.json.decode(row.declared), {"enabled": None}))
    if wish == ON:
        row.halted, row.failures, row.backoff, row.reason = 0, 0, 0, None
    if not (was_active and row.active) or row.plan.loops:
        row.aim(change.now)
    message = f"its schedule was {_DONE[wish]} by {by}"
    if wish == STOP:
        control.withdraw(change, firing.unfinished(change, row), message)
        if not row.is_data:  # the jobs that were enqueued by hand
            control.withdraw_task(change, name, message, running_too=True)
    elif wish == OFF and row.plan.loops:
        control.withdraw(change, firing.unfinished(change, row, waiting_only=True), message)
    schedule_rows.save(change.db, [row])
    if is_news:
        change.note(name, wish, f"{_DONE[wish]} by {by}")
    if row.plan.is_template:
        declarations.lock_app(change)
        host_copies.update(change)
        for copy in schedule_rows.copies_of(change.db, change.app, name):
            switch(change, copy, wish, by)


def _pending(change: Change, row: ScheduleRow) -> list[int]:
    """Its unfinished jobs, however made, but for those told to end. Running ones come first."""
    columns, db = "SELECT id, state FROM fusee_job INDEXED BY", change.db
    jobs = db.query(f"{columns} fusee_job_schedule WHERE schedule = ? AND stop IS NULL", row.id)
    jobs += db.query(
        f"{columns} fusee_job_gate WHERE gate = ? AND task = ? AND stop IS NULL "
        "ORDER BY state, wait_reason, place, id LIMIT 100",
        row.gate(change.app),
        row.name,
    )
    return [job for job, state in sorted(jobs, key=lambda job: (job[1] != states.RUNNING, job[0]))]


def retired(name: str) -> str:
    return f"{name!r} is retired: no live node declares it, so none could run it."


def trigger(change: Change, name: str) -> list[tuple[int, bool]]:
    """The job that runs it now, and whether this call made that job. A template has several."""
    row = _locked(change, name)
    if row.retired:
        raise UsageError(retired(name))
    return [_trigger_one(change, one) for one in _itself_or_copies(change, row)]


def _itself_or_copies(change: Change, row: ScheduleRow) -> list[ScheduleRow]:
    if not row.plan.is_template:
        return [row]
    if copies := schedule_rows.copies_of(change.db, change.app, row.name):
        return [_locked(change, copy) for copy in copies]
    raise UsageError(
        f"{row.name!r} runs on each matching host, and none has a node. "
        "`fusee hosts` lists the hosts."
    )


def _trigger_one(change: Change, row: ScheduleRow) -> tuple[int, bool]:
    overlap = row.plan.options.get("overlap", "skip")
    # Where runs may follow or overlap one another, only one that has not started stands in.
    if overlap == "skip":
        pending = _pending(change, row)
    else:
        pending = firing.unfinished(change, row, waiting_only=True)
    if pending:
        control.run_now(change, pending[:1])
        return pending[0], False
    if overlap == "replace":
        control.withdraw(change, firing.unfinished(change, row), "replaced by a triggered run")
    if row.is_data:
        data_run = firing.data_run_of(row, change.now)
        [job] = insert.insert_data_runs(change.db, change.app, [data_run], by_hand=True)
    else:
        gate = row.gate(change.app)
        run = firing.run_of(row, change.now, gate, is_blocked=gate is not None)
        [job] = firing.add_runs(change, [run], by_hand=True)
    change.note(row.name, "triggered", f"triggered by hand as job {job}", job)
    return job, True


def edit(
    change: Change,
    name: str,
    values: Mapping[str, Any],
    next_run: int | None = None,
    by: str = "an operator",
) -> None:
    """A stored command takes the changes as its own; a declaration keeps them on top of it."""
    values = dict(values)
    enabled = opts.parse({"enabled": values.pop("enabled", None)}, ["enabled"])["enabled"]
    if (catalog.lookup(change.db, change.app, name) or (None, None))[1] == STORED:
        values = _edit_stored(change, name, values)
        changed = bool(values)
    elif (row := _locked(change, name)).is_data:
        changed = data_schedules.edit(change, row, values)
    elif row.template:
        if values:
            raise host_copies.follows_template(row)
        changed = False
    else:
        changed = _edit_declared(change, row, values)
    if enabled is not None:
        switch(change, name, ON if enabled else OFF, by)
    if next_run is not None:
        row = _locked(change, name)
        if not row.active:
            raise UsageError(
                f"{name!r} makes no jobs now, so it has no next run; switch it on first."
            )
        for one in _itself_or_copies(change, row):
            if one.active:
                _move_cursor(change, one, next_run)
    told = list(values) if changed else []
    if next_run is not None:
        told.append("next run")
    if told:
        change.note(name, "edited", f"{', '.join(told)} changed by {by}")


def _move_cursor(change: Change, row: ScheduleRow, next_run: int) -> None:
    if row.plan.loops:
        control.withdraw(change, firing.unfinished(change, row, waiting_only=True), "put off")
    # A cursor in the past would count every time since then as missed.
    row.next_run = max(next_run, change.now)
    row.aimed, row.backoff, row.changed = None, 0, change.now
    schedule_rows.save(change.db, [row])


def _edit_stored(change: Change, name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values that have changed it."""
    declarations.lock_app(change)
    row = schedule_rows.find(change.db, change.app, name, lock=True)
    if (old := catalog.find(change.db, change.app, name)) is None:  # removed this moment
        _locked(change, name)
        return {}
    before = stored_options(old, row)
    options = plans.with_command_edits(before, values)
    opts.parse(values, plans.COMMAND_OPTIONS | opts.LOOP)
    task, schedule = stored_specs(name, opts.merged(options))
    task.options.update(opts.only(old.options, [IMPORTED]))
    if not store_command(change, task, schedule):
        return {}
    sql = "UPDATE fusee_schedule SET changed = ? WHERE app = ? AND name = ?"
    change.db.execute(sql, change.now, change.app, name)
    return {name: value for name, value in values.items() if value is not None or name in before}


def _edit_declared(change: Change, row: ScheduleRow, values: Mapping[str, Any]) -> bool:
    if row.plan.loops:
        values = {"workers" if name == "loop" else name: value for name, value in values.items()}
    if fixed := [name for name in values if name in opts.COMMAND or name == "each_host"]:
        raise UsageError(
            f"{row.name!r} is declared in code or a file, so its {fixed[0]} cannot be edited here; "
            "change the declaration and reload."
        )
    before, old = row.plan, row.edits
    if before.loops:  # a poll calls its pause `every`
        values = {"idle" if name == "every" else name: value for name, value in values.items()}
        plans.check_loop(values)
        values = {k: 1 if v is None and k in opts.LOOP else v for k, v in values.items()}
    parsed = opts.parse(values, (*plans.OPTIONS, *(opts.LOOP if before.loops else ())))
    edits = with_edits(msgspec.json.decode(old or "{}"), parsed)
    if edits.get("timezone", "") is None:  # The declaration has its own zone, or its app's.
        del edits["timezone"]
    checked = check_rule(opts.merged(msgspec.json.decode(row.declared), edits))
    row.edits = canonical({name: checked.get(name) for name in edits}) if edits else None
    if row.edits == old:
        return False
    row.booted = (row.booted or change.now) if checked.get("reboot") else None
    row.changed = change.now
    declarations.replan(change, row, before)
    schedule_rows.save(change.db, [row])
    reviews.rules_changed(change, {row.name})
    if row.plan.is_template:
        declarations.lock_app(change)
        host_copies.update(change)
    return True
