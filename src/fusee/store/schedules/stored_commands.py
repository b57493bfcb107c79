"""Commands that live in the database alone, since an operator added or imported them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from fusee.errors import NotFound, UsageError, suggest
from fusee.model.commands.repeating import ITEM_OF, put_together, with_item_specs
from fusee.model.declarations import pipelines
from fusee.model.declarations.tasks import PIPELINE, ScheduleSpec, TaskSpec, item_task_name
from fusee.model.schedules.data import Request
from fusee.store import catalog
from fusee.store.catalog import RETIRED, STORED
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.schedules import data_schedules, declarations, firing, host_copies, schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow

IMPORTED = "imported"  # among a task's options: the file that it came from, and what that said


class Entry(NamedTuple):
    task: TaskSpec
    origin: str
    row: ScheduleRow | None

    @property
    def is_declared(self) -> bool:
        return self.origin != STORED and not self.is_retired

    @property
    def is_retired(self) -> bool:
        return self.origin == RETIRED or bool(self.row and self.row.retired)


def entries(db: Session, app: str) -> dict[str, Entry]:
    """Every task of the app, with its schedule. The task of a poll's jobs is part of that poll."""
    rows = {
        row.name: row for row in schedule_rows.select(db, "WHERE app = ? AND task IS NULL", app)
    }
    sql = "SELECT name, spec, origin FROM fusee_task WHERE app = ? ORDER BY name"
    found = {
        name: Entry(msgspec.json.decode(spec, type=TaskSpec), origin, rows.get(name))
        for name, spec, origin in db.query(sql, app)
    }
    return {name: entry for name, entry in found.items() if ITEM_OF not in entry.task.options}


def stored_options(task: TaskSpec, row: ScheduleRow | None) -> dict[str, Any]:
    """All the options of a stored command, as `stored_specs` takes them."""
    options = put_together(task.options, msgspec.json.decode(row.declared) if row else {})
    options |= pipelines.as_options(task.pipeline)
    return {name: value for name, value in options.items() if name not in (IMPORTED, ITEM_OF)}


def store_command(change: Change, task: TaskSpec, schedule: ScheduleSpec | None) -> bool:
    """Adds or replaces one. Says whether anything changed."""
    declarations.lock_app(change)
    _refuse_declared(change, task.name)
    return store_all(change, [(task, schedule)])


def store_all(change: Change, commands: Sequence[tuple[TaskSpec, ScheduleSpec | None]]) -> bool:
    """The caller has locked the app, and has checked that none of these is declared."""
    sql = "SELECT name FROM fusee_schedule WHERE app = ? AND name IN ? AND task IS NOT NULL"
    for name in change.db.column(sql, change.app, [task.name for task, _ in commands]):
        raise UsageError(
            f"{name!r} is a schedule of another task. Give the command another name, or first "
            f"run `fusee remove {name}`."
        )
    timed = [schedule for _, schedule in commands if schedule]
    changed = False
    for task, schedule in commands:
        changed |= schedule is None and _drop_schedule(change, task.name)
    change.version |= changed
    tasks = [task for task, _ in commands]
    _make_way_for_items(change, tasks)
    changed |= declarations.save(change, with_item_specs(tasks), timed, STORED)
    host_copies.update(change)
    return changed


def _make_way_for_items(change: Change, tasks: list[TaskSpec]) -> None:
    """A poll owns the name of its jobs' task, which goes when the command is no poll any more."""
    names = [name for task in tasks for name in (task.name, item_task_name(task.name))]
    sql = "SELECT name, spec FROM fusee_task WHERE app = ? AND name IN ? AND origin <> ?"
    polls_of = {
        name: msgspec.json.decode(spec, type=TaskSpec).options.get(ITEM_OF)
        for name, spec in change.db.query(sql, change.app, names, RETIRED)
    }
    for task in tasks:
        items = item_task_name(task.name)
        _refuse_items(task.name, polls_of.get(task.name))
        if "poll" not in task.options and polls_of.get(items):
            _delete_task(change, items)
        elif "poll" in task.options and items in polls_of and not polls_of[items]:
            raise UsageError(
                f"The poll {task.name!r} needs the name {items!r} for its jobs, and another task "
                "has it. Give one of them another name."
            )


def _refuse_items(name: str, poll: str | None) -> None:
    if poll:
        raise UsageError(f"{name!r} is part of the poll {poll!r}; edit or remove that instead.")


def remove(change: Change, name: str) -> None:
    """Its history stays, and a running job may finish."""
    db, app = change.db, change.app
    data_schedules.apply_requests_for(change, name)
    if (row := schedule_rows.find(db, app, name)) and row.is_data:
        data_schedules.carry_out(change, Request(name))
        change.note(name, "removed", "removed by an operator")
        return
    declarations.lock_app(change)
    if (task := catalog.find(db, app, name)) is None:
        hint = suggest(name, catalog.names(db, app)) or " `fusee status` lists them."
        raise NotFound(f"There is no schedule or command {name!r} in {db.dialect.shown}.{hint}")
    _refuse_declared(change, name)
    _refuse_items(name, task.options.get(ITEM_OF))
    for pipeline in pipelines_with(change, name):
        raise UsageError(
            f"{name!r} is a step of the pipeline {pipeline.name!r}. Remove that first, or import "
            "it again without this step."
        )
    _drop_schedule(change, name)
    for spec in with_item_specs([task]):
        _delete_task(change, spec.name)
    host_copies.update(change)
    change.note(name, "removed", "removed by an operator")


def pipelines_with(change: Change, step: str) -> list[TaskSpec]:
    """The stored pipelines that have this step."""
    sql = "SELECT spec FROM fusee_task WHERE app = ? AND origin = ? AND spec LIKE ?"
    # The pattern only saves decoding thousands of commands.
    specs = change.db.column(sql, change.app, STORED, f'%"{PIPELINE}"%')
    tasks = map(catalog.decode_task, specs)
    return [
        task
        for task in tasks
        if task.pipeline and any(one.task == step for one in task.pipeline.steps)
    ]


def remove_all(change: Change, names: Sequence[str]) -> None:
    """A pipeline goes before its steps."""
    left = set(names)

    def remove_with_pipelines(name: str) -> None:
        left.remove(name)
        for pipeline in pipelines_with(change, name):
            if pipeline.name in left:
                remove_with_pipelines(pipeline.name)
        remove(change, name)

    for name in names:
        if name in left:
            remove_with_pipelines(name)


def _delete_task(change: Change, name: str) -> None:
    control.withdraw_task(change, name, "its command was removed", running_too=False)
    change.db.execute("DELETE FROM fusee_task WHERE app = ? AND name = ?", change.app, name)
    change.version = True


def _drop_schedule(change: Change, name: str) -> bool:
    if row := schedule_rows.find(change.db, change.app, name, lock=True):
        firing.withdraw_waiting(change, row, "its schedule was removed")
        change.db.execute("DELETE FROM fusee_schedule WHERE id = ?", row.id)
    return row is not None


def _refuse_declared(change: Change, name: str) -> None:
    found = catalog.lookup(change.db, change.app, name)
    row = schedule_rows.find(change.db, change.app, name)
    if row and row.template:
        raise host_copies.follows_template(row)
    if found and Entry(*found, row).is_declared:
        raise UsageError(
            f"{name!r} is declared in code or a file, and would come back at the next start. "
            f"Change it there, or use `fusee off {name}`."
        )
