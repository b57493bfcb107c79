"""Gives a schedule, a command or a task another name. Its history follows in later transactions.

What is declared in code or a file is renamed there first. The new name may then exist already, and
takes over what a person has set for the old one.
"""

from fusee.errors import NotFound, UsageError, suggest
from fusee.model import options as opts
from fusee.model.commands.repeating import ITEM_OF
from fusee.model.declarations import pipelines
from fusee.model.declarations.stored import stored_specs
from fusee.model.declarations.tasks import TaskSpec, item_task_name
from fusee.model.jobs.lanes import placement_key
from fusee.model.nodes.hosts import on_host
from fusee.store import catalog
from fusee.store.catalog import STORED
from fusee.store.jobs import renamed_history, transitions
from fusee.store.jobs.change import Change
from fusee.store.schedules import (
    data_schedules,
    declarations,
    firing,
    host_copies,
    schedule_rows,
    stored_commands,
)
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.store.schedules.stored_commands import IMPORTED

_RUNS = "FROM fusee_job INDEXED BY fusee_job_schedule WHERE schedule = ?"
_OBSERVED = ("last_job", "last_run", "last_end", "last_success", "failures", "reason")


def rename(change: Change, old: str, new: str, *, is_declared: bool) -> dict[str, str]:
    """Returns the names whose history is to move. `is_declared`: some code still has `old`."""
    db, app = change.db, change.app
    for name in old, new:
        data_schedules.apply_requests_for(change, name)
    declarations.lock_app(change)
    task, origin = catalog.lookup(db, app, old) or (None, None)
    row = schedule_rows.find(db, app, old, lock=True)
    if task and old != task.own_name == new:  # It is an alias now, and stays one.
        return {old: new}
    _refuse_unfit(change, old, task, row, is_declared=is_declared)
    if origin == STORED or (row and row.is_data):
        _refuse_taken(change, old, new)
    copies = schedule_rows.select(
        db, "WHERE app = ? AND placement > 0 AND template = ? ORDER BY id FOR UPDATE", app, old
    )
    names = {old: new, **{copy.name: new + copy.name.removeprefix(old) for copy in copies}}
    if (items := catalog.find(db, app, item_task_name(old))) and _is_items_of(items, row):
        names[items.name] = item_task_name(new)
    rows = [row, *copies] if row else []
    _refuse_unfinished(change, old, list(names), rows)

    for one in rows:
        _move_schedule(change, one, names[one.name], template=one.template and new)
    db.execute("DELETE FROM fusee_task WHERE app = ? AND name IN ?", app, list(names))
    if task and origin == STORED:
        _store_again(change, task, row, new)
    elif task and origin and not catalog.find(db, app, new):  # Its next node declares it afresh.
        catalog.save(db, app, [task._replace(name=new)], origin)
    db.execute("UPDATE fusee_schedule SET task = ? WHERE app = ? AND task = ?", new, app, old)
    for outer in stored_commands.pipelines_with(change, old):
        steps = outer.pipeline and pipelines.with_names(outer.pipeline, names)
        catalog.save(db, app, [outer._replace(pipeline=steps)], STORED)
    host_copies.update(change)
    change.version = True
    change.note(new, "renamed", f"renamed from {old} by an operator")
    return names


def move_copies(change: Change, old_host: str, new_host: str) -> dict[str, str]:
    """For a host that is renamed. Returns the names whose history is to move."""
    db, app = change.db, change.app
    rest = "WHERE app = ? AND placement = ? AND template IS NOT NULL ORDER BY id FOR UPDATE"
    names = {}
    for copy in schedule_rows.select(db, rest, app, placement_key((old_host,))):
        name = names[copy.name] = on_host(copy.template or "", new_host)
        firing.withdraw_waiting(change, copy, "its host was renamed")
        under_way = db.column(f"SELECT id {_RUNS}", copy.id)
        _move_schedule(change, copy, name, copy.template)
        if under_way and (moved := schedule_rows.find(db, app, name)):
            transitions.rename_runs(change, under_way, name, moved.id)
    db.execute("DELETE FROM fusee_task WHERE app = ? AND name IN ?", app, list(names))
    return names


def _is_items_of(task: TaskSpec, row: ScheduleRow | None) -> bool:
    return ITEM_OF in task.options or bool(row and row.plan.loops)


def _refuse_unfit(
    change: Change, old: str, task: TaskSpec | None, row: ScheduleRow | None, *, is_declared: bool
) -> None:
    if not (task or row or renamed_history.exists(change.db, change.app, old)):
        names = catalog.names(change.db, change.app)
        hint = suggest(old, names) or " `fusee status` lists them."
        raise NotFound(f"There is no schedule or task {old!r} in {change.db.dialect.shown}.{hint}")
    if whole := (row and row.template) or (task and task.options.get(ITEM_OF)):
        raise UsageError(f"{old!r} is part of {whole!r}; rename that instead.")
    if is_declared:
        raise UsageError(
            f"{old!r} is declared in code or a file. Rename it there and reload the nodes; this "
            "command then moves its history and its switch to the new name."
        )


def _refuse_taken(change: Change, old: str, new: str) -> None:
    db, app = change.db, change.app
    if catalog.find(db, app, new) or schedule_rows.find(db, app, new):
        raise UsageError(
            f"{new!r} exists already. To give it the history of {old!r}, first run "
            f"`fusee remove {old}`."
        )


def _refuse_unfinished(change: Change, old: str, names: list[str], rows: list[ScheduleRow]) -> None:
    """A job's gate, its lane and its unique key all come from its task's name."""
    sql = "SELECT min(id) FROM fusee_job WHERE app = ? AND (task IN ? OR schedule IN ?)"
    if job := change.db.value(sql, change.app, names, [0, *(row.id for row in rows)]):
        raise UsageError(
            f"{old!r} has unfinished jobs, such as job {job}. Let them finish, if need be after "
            f"`fusee off {old}`, or cancel them."
        )


def _move_schedule(change: Change, row: ScheduleRow, name: str, template: str | None) -> None:
    db = change.db
    heir = schedule_rows.find(db, change.app, name, lock=True)
    if heir is None:
        # Its skips are counted afresh, since the event that has them is about to move.
        row.name, row.template, row.skip_kind, row.skip_since = name, template, None, None
        schedule_rows.save(db, [row])
        return
    was_active = heir.active
    if heir.wish is None:
        heir.wish, heir.halted = row.wish, heir.halted or row.halted
    if heir.last_job is None:
        for column in _OBSERVED:
            setattr(heir, column, getattr(row, column))
    heir.update_switch()
    if heir.active != was_active:
        heir.aim(change.now)
    schedule_rows.save(db, [heir])
    db.execute("DELETE FROM fusee_schedule WHERE id = ?", row.id)


def _store_again(change: Change, task: TaskSpec, row: ScheduleRow | None, name: str) -> None:
    """An import still knows it, by the name that its mark has."""
    options = stored_commands.stored_options(task, row)
    renamed, schedule = stored_specs(name, options)
    renamed.options.update(opts.only(task.options, [IMPORTED]))
    stored_commands.store_all(change, [(renamed, schedule)])
