"""`@task.on_failure`: a task whose one argument is the id of the job that has failed."""

import inspect
from collections.abc import Mapping
from typing import Any

from fusee.api.machinery import declaring
from fusee.api.machinery.app_core import AppCore
from fusee.api.task import Task
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls.annotations import signature_of
from fusee.model.declarations.handler import Function, Handler
from fusee.model.declarations.tasks import JobRules
from fusee.timing.typed import shown

_OPTIONS = (
    "name",
    "retry_on",
    "queue",
    "hosts",
    "priority",
    "limit",
    "rate",
    "threaded",
    *JobRules._fields,
)


def add_failure_handler(
    app: AppCore, of: Handler, target: Any, values: Mapping[str, Any]
) -> Task[..., Any]:
    task = of.spec.name
    if of.spec.on_failure:
        raise UsageError(
            f"{task} already has the failure handler {of.spec.on_failure}; call one from the other."
        )
    if refused := sorted(values.keys() - set(_OPTIONS)):
        raise UsageError(f"on_failure does not take {refused[0]}; it takes {', '.join(_OPTIONS)}.")
    function, _ = declaring.undecorated(target)
    try:
        signature_of(function).bind(None)
    except (TypeError, ValueError):
        raise UsageError(
            f"{shown(target)} cannot handle a failure of {task}; give a function that takes one "
            "argument, the job that has failed."
        ) from None
    name = values.get("name") or declaring.default_name(function)
    # The nodes that run the task also run its handler.
    options = {**opts.only(of.spec.options, ["queue", "hosts"]), **values}
    handler = declaring.make_handler(_given_the_job(app, function), name, options)
    handler.returned_by = function
    app.registry.add(handler)
    of.spec = of.spec._replace(on_failure=name)
    return Task(app, handler, function)


def _given_the_job(app: AppCore, function: Function) -> Function:
    def call(job: int) -> Any:
        from fusee.api.job import Job

        return function(Job(app, job))

    async def call_async(job: int) -> Any:
        return await call(job)

    runs = call_async if inspect.iscoroutinefunction(function) else call
    runs.__module__ = getattr(function, "__module__", __name__)  # It says which code is the app's.
    return runs
