"""Checks what `app.schedules.add` and `remove` are given, and stores it."""

from collections.abc import Mapping
from typing import Any

from fusee.api.machinery import scheduling
from fusee.api.machinery.app_core import AppCore
from fusee.api.sending import Prepared, Sender
from fusee.api.task import Task
from fusee.api.workflows import Step
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.schedules import data
from fusee.model.schedules.data import Request
from fusee.store.schedules import data_schedules
from fusee.timing.fluent import When
from fusee.timing.typed import shown


def request_to_add(
    app: AppCore,
    name: str,
    call: object,
    when: When | None,
    values: Mapping[str, Any],
    *,
    replace: bool,
) -> Request:
    step = call.step() if isinstance(call, Task) else call
    if not isinstance(step, Step) or step.sender.app is not app:
        raise UsageError(f"{shown(call)} is no step of this app; write task.step(arguments).")
    if step.names_connection:
        raise UsageError("Give connection= to app.schedules.add, and not to the step.")
    if name in app.registry.handlers:
        raise data_schedules.name_is_taken(name)
    if when is not None:
        scheduling.rule_alone(when)  # This refuses conditions and hooks.
    options = scheduling.all_options(app, when, values)
    return request_for(name, step.sender, step.prepared, options, replace=replace)


def request_for(
    name: str, sender: Sender, prepared: Prepared, options: Mapping[str, Any], *, replace: bool
) -> Request:
    call = sender.new_jobs(prepared)
    if call.name in sender.app.registry.schedules:
        raise data_schedules.is_a_schedule(call.name)
    if call.after or sender.has_own_key:
        raise UsageError(
            f"The call of {name!r} has {'after' if call.after else 'key'}, which a schedule "
            "cannot repeat; leave it out."
        )
    # No node may have declared the task yet, and listings must know what to mask.
    own = call.options | opts.only(sender.draft.kept_options, ["secret"])
    return data.request_to_add(name, call.name, call.payloads[0], own, options, replace=replace)


def submit(app: AppCore, request: Request, connection: object) -> bool:
    return app.store.add(
        lambda db: data_schedules.submit(db, app.name, request), connection=connection
    )


async def submit_async(app: AppCore, request: Request, connection: object) -> bool:
    return await app.store.add_async(
        lambda db: data_schedules.submit(db, app.name, request), connection=connection
    )
