"""Adds a data schedule from a task's name and JSON text. `switches.remove` removes one."""

from collections.abc import Mapping
from typing import Any

from fusee.admin.listings.records import Record
from fusee.admin.operations.enqueue import checked_call
from fusee.api.machinery.data_schedules import request_for
from fusee.model.declarations.handler import Handler
from fusee.model.declarations.tasks import Declarations
from fusee.store.database import Database
from fusee.store.jobs.change import Change
from fusee.store.schedules import data_schedules


def add(
    database: Database,
    name: str,
    task: str,
    args: str | bytes,
    options: Mapping[str, Any],
    *,
    replace: bool = False,
    handlers: Mapping[str, Handler] | None = None,
    declared: Declarations | None = None,
) -> Record:
    """`options` are a time rule and schedule options. `args` is as for `enqueue`.

    The record has `name`; `changed`, which is false if the very same schedule was there; and
    `warning`, which is set if no node has ever declared the task.
    """
    if declared and declared.task(name):
        raise data_schedules.name_is_taken(name)
    if declared and declared.schedule(task):
        raise data_schedules.is_a_schedule(task)
    sender, prepared, warning = checked_call(database, task, args, {}, handlers, declared)
    request = request_for(name, sender, prepared, options, replace=replace)

    def store(change: Change) -> bool:
        if changed := data_schedules.carry_out(change, request):
            change.note(name, "added", f"set by an operator to run {sender.name}")
        return changed

    return {"name": name, "changed": database.change(store), "warning": warning}
