"""`@app.loop`: a schedule that is timed from the end of its last call."""

import inspect
from collections.abc import Mapping
from typing import Any

from fusee.api.machinery import declaring, scheduling
from fusee.api.machinery.app_core import AppCore
from fusee.api.task import Task
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.schedules.plans import check_loop
from fusee.worker.runners.bursts import repeated


def add_loop(app: AppCore, target: Any, values: Mapping[str, Any]) -> Task[..., Any]:
    function = declaring.undecorated(target)[0]
    if not callable(function) or isinstance(function, type):
        raise UsageError("@app.loop takes a function; for a class, inherit from fusee.Daemon.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("A loop cannot be a generator, which would run nothing; use return.")
    check_loop(values)
    # Both are stored even if they are not given, since having `idle` is what marks a loop.
    defaults = {"workers": opts.default("workers"), "idle": opts.default("idle")}
    # The rule's times are every second at which the window is open.
    options = {**defaults, **opts.merged(values), "every": 1}
    return scheduling.add_function(app, target, when=None, values=options, loop=repeated(function))
