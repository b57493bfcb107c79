"""Declares schedules, of functions and of commands."""

import contextlib
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

from fusee.api.machinery import declaring
from fusee.api.machinery.app_core import AppCore
from fusee.api.task import Task
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls.annotations import signature_of
from fusee.model.commands import repeating
from fusee.model.declarations.handler import Function, Handler
from fusee.model.jobs.raises import Skip, Snooze, is_clean_exit
from fusee.model.schedules import plans
from fusee.timing.fluent import When
from fusee.timing.typed import shown

FUNCTION_OPTIONS = ("retry_on", "threaded")  # They stay with the code, so no edit changes them.


def check_when(when: object) -> None:
    if when is not None and not isinstance(when, When):
        raise UsageError(
            f"{shown(when)} does not say when; write every='10s', cron='0 * * * *', or a fluent "
            "value such as fusee.hourly()."
        )


def rule_alone(when: When) -> dict[str, Any]:
    """A fluent value as the options of an edit."""
    check_when(when)
    if has_callbacks(when):
        raise UsageError("Conditions and hooks are code, so they cannot be stored; declare them.")
    return when.rule.to_data()


def all_options(app: AppCore, when: When | None, values: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the fluent value's rule, the app's zone and the alert targets in them."""
    options = {name: value for name, value in values.items() if value is not None}
    check_when(when)
    if when is not None:
        rule = when.rule.to_data()
        if twice := [name for name in options if name in rule or name in plans.TIMED]:
            raise UsageError(
                f"The fluent value already says when, and so does {twice[0]}=; keep one."
            )
        options |= rule
    if app.timezone and any(name in options for name in plans.ZONED):
        options.setdefault("timezone", app.timezone)
    if "notify" in options:
        options["notify"] = declaring.alert_targets(app, options["notify"])
    return options


def add_function(
    app: AppCore,
    target: Any,
    when: When | None,
    values: Mapping[str, Any],
    loop: Function | None = None,
) -> Task[..., Any]:
    """With `loop`, that is what runs, and it takes the loop options."""
    target, inherited = declaring.undecorated(target)
    given = all_options(app, when, values)
    name = given.pop("name", None) or declaring.own_name(target)
    for_code = {option: given.pop(option) for option in FUNCTION_OPTIONS if option in given}
    allowed = (*plans.OPTIONS, "name", *FUNCTION_OPTIONS, *(opts.LOOP if loop else ()))
    options = opts.parse(given, allowed)
    own = opts.only(inherited, (*plans.JOB_OPTIONS, *FUNCTION_OPTIONS)) | for_code
    handler = declaring.make_handler(loop or target, name, own)
    _refuse_parameters(handler)
    handler.spec, schedule = plans.schedule_specs(handler.spec, options)
    if when and has_callbacks(when):
        handler.around = [lambda job: _callbacks(when, job)]
    app.registry.add(handler, schedule=schedule)
    return Task(app, handler, target)


def add_command(
    app: AppCore, name: str, command: Any, when: When | None, values: Mapping[str, Any], folder: str
) -> Task[..., Any]:
    options = all_options(app, when, values) | {"command": command}
    if when and has_callbacks(when):
        raise UsageError(
            f"{name!r} is a command, which runs in no Python process, so it cannot have conditions "
            "or hooks. Put them in the command, or schedule a function that runs it."
        )
    cwd = opts.COMMAND["cwd"](options.get("cwd", folder), "cwd")
    options["cwd"] = os.path.join(folder, os.path.expanduser(cwd))
    if files := options.get("env_file"):
        paths = opts.ENV_FILES.parse(files, "env_file")
        options["env_file"] = [os.path.join(folder, path) for path in paths]
    task, schedule = plans.command_specs(name, options)
    handler = Handler(task)
    app.registry.add(handler, schedule=schedule)
    if items := repeating.item_spec(task):  # As with `app.poll`, the caller gets the jobs' task.
        app.registry.add(handler := Handler(items))
    return Task(app, handler)


def _refuse_parameters(handler: Handler) -> None:
    if handler.parameters is None:
        return
    function, skip = handler.parameters
    for parameter in list(signature_of(function).parameters.values())[skip:]:
        starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not starred:
            raise UsageError(
                f"{handler.spec.name} needs the argument {parameter.name!r}, and a schedule "
                "passes none. Give it a default; fusee.current() is the running job."
            )


def has_callbacks(when: When) -> bool:
    hooks = (when.before_hooks, when.after_hooks, when.success_hooks, when.failure_hooks)
    return bool(when.conditions or when.skips or any(hooks))


@contextlib.contextmanager
def _callbacks(when: When, job: Any) -> Iterator[None]:
    for condition in when.conditions:
        if not _call(condition, job):
            raise Skip(f"its when condition {getattr(condition, '__name__', '')} was false")
    for condition in when.skips:
        if _call(condition, job):
            raise Skip(f"its skip condition {getattr(condition, '__name__', '')} was true")
    for hook in when.before_hooks:
        _call(hook, job)
    try:
        try:
            yield
        except SystemExit as ending:
            if not is_clean_exit(ending):
                raise
    except (Exception, SystemExit) as error:
        if not isinstance(error, Snooze):
            for hook in when.failure_hooks:
                _call(hook, error)
        raise
    else:
        for hook in when.success_hooks:
            _call(hook, job)
    finally:
        for hook in when.after_hooks:
            _call(hook, job)


def _call(callback: Function, argument: object) -> object:
    """A callback may take the job (a failure hook: the exception), or nothing."""
    try:
        signature_of(callback).bind()
    except TypeError:
        value = callback(argument)
    except ValueError:  # It is a built-in that has no signature.
        value = callback()
    else:
        value = callback()
    if inspect.iscoroutine(value):
        value.close()
        raise UsageError(
            f"{shown(callback)} is async; conditions and hooks must be plain functions."
        )
    return value
