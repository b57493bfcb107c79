"""Renames a schedule, a command or a task, and keeps its history."""

from functools import partial

from fusee.admin.operations.ownership import mark_of, marked
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.targets import is_delivery_task
from fusee.model.declarations.tasks import Declarations
from fusee.store import catalog, fleet
from fusee.store.catalog import STORED
from fusee.store.database import Database
from fusee.store.jobs import renamed_history
from fusee.store.jobs.change import Change
from fusee.store.queries import live_nodes
from fusee.store.schedules import declarations, renaming


def rename(database: Database, old: str, new: str, declared: Declarations | None = None) -> None:
    """If it is cut short, the same call moves the rest of the history."""
    opts.check_name(old, "The old name")
    opts.check_name(new, "The new name")
    if old == new:
        raise UsageError(f"Both names are {old!r}; give the old name and then the new one.")
    if is_delivery_task(old) or is_delivery_task(new):
        raise UsageError("Such names belong to Fusee's own deliveries; choose another.")
    in_files = {task.name for task in declared.tasks} if declared else set()

    def apply(change: Change) -> dict[str, str]:
        db, app = change.db, change.app
        declarations.lock_app(change)
        task, origin = catalog.lookup(db, app, old) or (None, None)
        if origin == STORED and new in in_files:
            raise UsageError(f"The app already declares {new!r}; choose another name.")
        if task and (mark := mark_of(task)):  # A mark from 0.1 does not have the name in it.
            catalog.save(db, app, [marked(task, mark)], STORED)
        reaches, able = fleet.reaches(db, app), live_nodes.able_to_run(db, app)
        on_a_node = any(old in reaches[node].tasks for node in able & reaches.keys())
        is_declared = origin != STORED and (old in in_files or on_a_node)
        return renaming.rename(change, old, new, is_declared=is_declared)

    move_history(database, database.change(apply))


def move_history(database: Database, new_names: dict[str, str]) -> None:
    for before, after in reversed(new_names.items()):
        move = partial(renamed_history.move_some, app=database.app, old=before, new=after)
        while database.transact(move):
            pass
