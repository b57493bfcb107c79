"""Commands that live in the database alone, since an operator added or imported them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from fusee.errors import NotFound, UsageError, suggest
from fusee.model.declarations.tasks import ScheduleSpec, TaskSpec
from fusee.model.schedules.data import Request
from fusee.store import catalog
from fusee.store.catalog import RETIRED, STORED
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.schedules import data_schedules, declarations, firing, schedule_rows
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
    """Every task of the app, with its schedule."""
    rows = {
        row.name: row for row in schedule_rows.select(db, "WHERE app = ? AND task IS NULL", app)
    }
    sql = "SELECT name, spec, origin FROM fusee_task WHERE app = ? ORDER BY name"
    return {
        name: Entry(msgspec.json.decode(spec, type=TaskSpec), origin, rows.get(name))
        for name, spec, origin in db.query(sql, app)
    }


def stored_options(task: TaskSpec, row: ScheduleRow | None) -> dict[str, Any]:
    """All the options of a stored command, as `command_specs` takes them."""
    options = task.options | (msgspec.json.decode(row.declared) if row else {})
    return {name: value for name, value in options.items() if name != IMPORTED}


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
    changed |= declarations.save(change, [task for task, _ in commands], timed, STORED)
    return changed


def remove(change: Change, name: str) -> None:
    """Its history stays, and a running job may finish."""
    db, app = change.db, change.app
    data_schedules.apply_requests_for(change, name)
    if (row := schedule_rows.find(db, app, name)) and row.is_data:
        data_schedules.carry_out(change, Request(name))
        change.note(name, "removed", "removed by an operator")
        return
    declarations.lock_app(change)
    if catalog.lookup(db, app, name) is None:
        hint = suggest(name, catalog.names(db, app)[:2000]) or " `fusee status` lists them."
        raise NotFound(f"There is no schedule or command {name!r} in {db.dialect.shown}.{hint}")
    _refuse_declared(change, name)
    _drop_schedule(change, name)
    control.withdraw_task(change, name, "its command was removed", running_too=False)
    db.execute("DELETE FROM fusee_task WHERE app = ? AND name = ?", app, name)
    change.note(name, "removed", "removed by an operator")
    change.version = True


def _drop_schedule(change: Change, name: str) -> bool:
    if row := schedule_rows.find(change.db, change.app, name, lock=True):
        firing.withdraw_waiting(change, row, "its schedule was removed")
        change.db.execute("DELETE FROM fusee_schedule WHERE id = ?", row.id)
    return row is not None


def _refuse_declared(change: Change, name: str) -> None:
    found = catalog.lookup(change.db, change.app, name)
    if found and Entry(*found, schedule_rows.find(change.db, change.app, name)).is_declared:
        raise UsageError(
            f"{name!r} is declared in code or a file, and would come back at the next start. "
            f"Change it there, or use `fusee off {name}`."
        )
