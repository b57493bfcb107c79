"""Declares `app.pipeline`."""

from collections.abc import Mapping
from typing import Any

from fusee.api.machinery import scheduling
from fusee.api.machinery.app_core import AppCore
from fusee.api.sending import Prepared, Sender
from fusee.api.task import Task
from fusee.api.workflows import Step
from fusee.errors import UsageError
from fusee.model.declarations import pipelines
from fusee.model.declarations.handler import Handler
from fusee.model.declarations.tasks import PipelineStep
from fusee.timing.fluent import When


def add_pipeline(
    app: AppCore,
    name: str,
    steps: object,
    always: object,
    when: When | None,
    values: Mapping[str, Any],
) -> Task[..., None]:
    options = scheduling.all_options(app, when, values)
    if when and scheduling.has_callbacks(when):
        raise UsageError(
            f"{name!r} is a pipeline, which runs in no Python process, so it cannot have "
            "conditions or hooks. Make them its first and last steps."
        )
    task, schedule = pipelines.specs(name, _as_data(app, steps), _as_data(app, always), options)
    app.registry.add(handler := Handler(task), schedule=schedule)
    return Task(app, handler)


def _as_data(app: AppCore, value: object) -> object:
    if isinstance(value, Step):
        return _step(app, value.sender, value.prepared.payloads[0])
    if isinstance(value, Task):
        return _step(app, value.sender, None)
    if isinstance(value, list | tuple):
        return [_as_data(app, one) for one in value]
    return value


def _step(app: AppCore, sender: Sender, args: str | None) -> PipelineStep:
    if sender.app.name != app.name:
        raise UsageError(
            f"{sender.name} is a task of the app {sender.app.name}, not of {app.name}."
        )
    if sender.after:
        raise UsageError(f"The step {sender.name} has after=, but a pipeline orders its own steps.")
    return PipelineStep(sender.name, args, sender.new_jobs(Prepared([], [])).options)
