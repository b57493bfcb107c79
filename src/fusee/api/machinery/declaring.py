"""Turns what users decorate into handlers."""

import contextlib
import functools
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fusee.api.task import Task
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls.awaiting import is_pending
from fusee.model.declarations.modules import stable_name
from fusee.model.declarations.registry import Function, Handler
from fusee.model.declarations.targets import TASK, parse_notify
from fusee.model.declarations.tasks import ASYNC, FUNCTION, TaskSpec
from fusee.model.jobs.raises import Refused
from fusee.timing.typed import shown

if TYPE_CHECKING:
    from fusee.api.app import App

CODE_OPTIONS = ("name", "aliases", "key", "retry_on")  # what only Python can say


def add_task(app: "App", target: Any, values: Mapping[str, Any]) -> Task[..., Any]:
    function, inherited = undecorated(target)
    named = "name" in values or not callable(function)
    name = values.get("name", "") if named else default_name(function)
    handler = make_handler(function, name, {**inherited, **values})
    aliases = [opts.check_name(alias, "An alias") for alias in opts.listed(values.get("aliases"))]
    app.registry.add(handler, *aliases)
    return Task(app, handler, function)


def alert_targets(app: "App", notify: object) -> list[str]:
    targets = [notify] if callable(notify) else opts.listed(notify)
    named = [TASK + _alert_task(app, one) if callable(one) else one for one in targets]
    return parse_notify(named, "notify")


def _alert_task(app: "App", target: Function) -> str:
    """The name of the task that calls this function, which is made on first use."""
    if isinstance(target, Task):
        return target.name
    name = f"notify.{getattr(target, '__name__', 'callback').strip('<>')}"
    handlers = app.registry.handlers
    while name in handlers and handlers[name].function is not target:
        name += "+"
    return name if name in handlers else app.task(name=name)(target).name


def default_name(target: Any) -> str:
    return f"{stable_name(target.__module__)}.{own_name(target)}"


def own_name(target: Any) -> str:
    name: str = getattr(target, "__name__", "<")
    if name.startswith("<"):
        raise UsageError(f"{shown(target)} has no name of its own; give the task one with name=.")
    return name


def make_handler(target: Any, name: str, values: Mapping[str, Any]) -> Handler:
    """`values` are job options, `key` and `retry_on`."""
    if not callable(target):
        raise UsageError(
            f"{shown(target)} cannot be a task; decorate a function, or a class with run()."
        )
    given = {option: value for option, value in values.items() if option not in CODE_OPTIONS}
    options = opts.merged(opts.parse(given, (*opts.JOB, *CODE_OPTIONS)))
    function, typed_by = _class_call(target) if isinstance(target, type) else (target, (target, 0))
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(
            f"{name} is a generator, so calling it would run nothing; use return, not yield."
        )
    key = values.get("key")
    if key is not None and not callable(key):
        raise UsageError(f"key is {shown(key)}; give a function of the job's arguments.")
    if key and not ("limit" in options or "rate" in options):
        raise UsageError(f"{name} has a key but nothing to apply it to; add limit= or rate=.")
    kind = ASYNC if inspect.iscoroutinefunction(function) else FUNCTION
    spec = TaskSpec(opts.check_name(name, "The task's name"), kind, options, key is not None)
    retry_on = _exceptions(values.get("retry_on"))
    handler = Handler(spec, function, typed_by=typed_by, key=key, retry_on=retry_on)
    if isinstance(target, type):
        handler.returned_by = target.run  # type: ignore[attr-defined]
    return handler


def undecorated(target: Any) -> tuple[Any, dict[str, Any]]:
    """Decorators may be stacked: each makes its own task, with the options of the one below."""
    if isinstance(target, Task):
        handler = target.handler
        inherited = {} if handler.spec.gate else opts.only(handler.spec.options, opts.JOB)
        return target.target, inherited | {"retry_on": handler.retry_on}
    return target, {}


def _exceptions(value: Any) -> tuple[type[BaseException], ...]:
    kinds = tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise UsageError(
            f"retry_on is {shown(value)}; give an exception class, or a tuple of them."
        )
    return kinds


def _class_call(kind: Any) -> tuple[Function, tuple[Any, int]]:
    """The job's arguments go to `run` if it takes any after `job`, and else to the constructor."""
    run = getattr(kind, "run", None)
    count = len(inspect.signature(run).parameters) if callable(run) else 0
    if count < 2:
        raise UsageError(f"The class {kind.__name__} needs a method run(self, job) to be a task.")

    def start(*args: Any, **kwargs: Any) -> Any:
        from fusee.worker.context import current

        if count > 2:
            return kind().run(current(), *args, **kwargs)
        return kind(*args, **kwargs).run(current())

    function = with_verdict(start, inspect.iscoroutinefunction(run), f"{kind.__name__}.run")
    return function, (run, 2) if count > 2 else (kind, 0)


def with_verdict(function: Function, is_async: bool, what: str) -> Function:
    """Makes a returned `False` a failure."""

    def judge(value: object) -> object:
        if value is False:
            raise Refused(f"{what} returned False")
        return value

    async def judge_later(work: Any) -> object:
        return judge(await work)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> object:
        return judge(await function(*args, **kwargs))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> object:
        value = function(*args, **kwargs)
        return judge_later(value) if is_pending(value) else judge(value)

    return call_async if is_async else call


def as_context(hook: Function) -> Function:
    if inspect.isgeneratorfunction(hook):
        return contextlib.contextmanager(hook)
    if inspect.isgeneratorfunction(inspect.unwrap(hook)) or hasattr(hook, "__enter__"):
        return hook  # already a context manager
    raise UsageError(f"{shown(hook)} must be a plain generator that takes the job and yields once.")
