"""`@app.loop`: a schedule that is timed from the end of its last call."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fusee.api.machinery import declaring, scheduling
from fusee.api.task import Task
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.schedules.plans import check_loop
from fusee.worker.runners.bursts import repeated

if TYPE_CHECKING:
    from fusee.api.app import App


def add_loop(app: "App", target: Any, values: Mapping[str, Any]) -> Task[..., Any]:
    function = declaring.undecorated(target)[0]
    if not callable(function) or isinstance(function, type):
        raise UsageError("@app.loop takes a function; for a class, inherit from fusee.Daemon.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("A loop cannot be a generator, which would run nothing; use return.")
    check_loop(values)
    # The rule's times are every second at which the window is open.
    options = {"workers": 1, "idle": 1, **opts.merged(values), "every": 1}
    return scheduling.add_function(app, target, None, options, repeated(function))
