"""Turns what users decorate into handlers."""

import contextlib
import functools
import inspect
from collections.abc import Mapping
from typing import Any

from fusee.api.machinery.app_core import AppCore
from fusee.api.task import Task
from fusee.errors import UsageError, suggest
from fusee.model import options as opts
from fusee.model.calls.annotations import annotation_text, signature_of
from fusee.model.calls.awaiting import is_pending
from fusee.model.declarations import mail
from fusee.model.declarations.handler import Function, Handler, Parameters
from fusee.model.declarations.modules import stable_name
from fusee.model.declarations.targets import TASK, by_plain_mail, parse_notify
from fusee.model.declarations.tasks import ASYNC, FUNCTION, THREADED, Parameter, Passing, TaskSpec
from fusee.model.jobs import flow
from fusee.model.jobs.batches import Batching, check_options
from fusee.model.jobs.raises import Refused
from fusee.timing.typed import shown

# Only Python code can give these.
CODE_OPTIONS = ("name", "aliases", "key", "retry_on", "threaded")


def add_task(
    app: AppCore, target: Any, values: Mapping[str, Any], batch: Batching | None = None
) -> Task[..., Any]:
    function, inherited = undecorated(target)
    name = values.get("name", "")
    if "name" not in values and callable(function):  # `make_handler` refuses what is not callable.
        name = default_name(function)
    handler = make_handler(function, name, {**inherited, **values}, batch)
    aliases = [opts.check_name(alias, "An alias") for alias in opts.listed(values.get("aliases"))]
    app.registry.add(handler, *aliases)
    return Task(app, handler, function)


def alert_targets(app: AppCore, notify: object) -> list[str]:
    """URLs as they are, and functions and tasks as `task:NAME`."""
    if not notify:
        return []
    targets = [notify] if callable(notify) else opts.listed(notify)
    named = [TASK + _alert_task(app, one) if callable(one) else one for one in targets]
    return parse_notify(named, "notify")


def set_mail(app: AppCore, **given: object) -> None:
    parsed = {
        option.name: option(given[option.name], option.name)
        for option in opts.MAIL_SETTINGS
        if given[option.name]
    }
    app.registry.notify += by_plain_mail(parsed.get("alert_mail"))
    app.registry.mail = mail.settings_from(parsed | {"timezone": app.timezone})


def _alert_task(app: AppCore, target: Function) -> str:
    """The name of the task that calls this function, which is made on first use."""
    if isinstance(target, Task):
        return target.name
    name = f"notify.{getattr(target, '__name__', 'callback').strip('<>')}"
    handlers = app.registry.handlers
    while name in handlers and handlers[name].function is not target:
        name += "+"
    if name not in handlers:
        add_task(app, target, {"name": name})
    return name


def default_name(target: Any) -> str:
    return f"{stable_name(target.__module__)}.{own_name(target)}"


def own_name(target: Any) -> str:
    name: str = getattr(target, "__name__", "<")
    if name.startswith("<"):
        raise UsageError(f"{shown(target)} has no name of its own; give the task one with name=.")
    return name


def make_handler(
    target: Any, name: str, values: Mapping[str, Any], batch: Batching | None = None
) -> Handler:
    """`values` are job options, `key`, `retry_on` and `threaded`."""
    if not callable(target):
        raise UsageError(
            f"{shown(target)} cannot be a task; decorate a function, or a class with run()."
        )
    given = {option: value for option, value in values.items() if option not in CODE_OPTIONS}
    options = opts.merged(opts.parse(given, (*opts.JOB, *CODE_OPTIONS)))
    if isinstance(target, type):
        function, parameters = _class_call(target)
    else:
        function, parameters = target, Parameters((lambda item: None) if batch else target)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(
            f"{name} is a generator, so calling it would run nothing; use return, not yield."
        )
    key = values.get("key")
    kind = _kind(name, function, values.get("threaded"))
    spec = TaskSpec(opts.check_name(name, "The task's name"), kind, options, keyed=key is not None)
    spec = spec._replace(batch=batch)
    spec = spec._replace(parameters=_described(spec, parameters))
    retry_on = _exceptions(values.get("retry_on"))
    handler = Handler(spec, function, parameters=parameters, key=key, retry_on=retry_on)
    if batch:
        check_options(name, options)
    flow.check_task(name, options, has_key=handler.key is not None, is_batch=batch is not None)
    if isinstance(target, type):
        handler.returned_by = target.run  # type: ignore[attr-defined]
    return handler


def _described(spec: TaskSpec, parameters: Parameters) -> tuple[Parameter, ...] | None:
    """Also refuses a mistyped name in `secret`, which would leave the real argument in sight."""
    try:
        every = list(signature_of(parameters.function).parameters.values())[parameters.skip :]
    except ValueError:  # It is a built-in that has no signature.
        return None
    if spec.batch:
        every = [inspect.Parameter("item", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
    if not any(one.kind is one.VAR_KEYWORD for one in every):
        names = [one.name for one in every]
        for secret in spec.options.get("secret", ()):
            if isinstance(secret, str) and (name := secret.partition(".")[0]) not in names:
                hint = (
                    suggest(name, names) or " For a field of an argument, write 'argument.field'."
                )
                raise UsageError(f"{spec.name} has no parameter {name!r} to keep secret.{hint}")
    return tuple(
        Parameter(
            one.name,
            list(Passing)[one.kind],
            annotation_text(one),
            required=one.default is one.empty
            and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD),
        )
        for one in every
    )


def _kind(name: str, function: Function, threaded: object) -> str:
    is_async = inspect.iscoroutinefunction(function)
    if threaded is None or not opts.BOOLEAN.parse(threaded, "threaded"):
        return ASYNC if is_async else FUNCTION
    if is_async:
        raise UsageError(
            f"{name} is async, so it runs in an event loop and not on a thread; leave out "
            "threaded=True, or make it a plain function."
        )
    return THREADED


def undecorated(target: Any) -> tuple[Any, dict[str, Any]]:
    """Decorators may be stacked: each makes its own task, with the options of the one below."""
    if isinstance(target, Task):
        handler = target.handler
        inherited = {} if handler.spec.gate else opts.only(handler.spec.options, opts.JOB)
        inherited.pop("fair", None)  # It needs a key, and that is not passed on.
        inherited |= {"retry_on": handler.retry_on, "threaded": handler.spec.kind == THREADED}
        return target.target, inherited
    return target, {}


def _exceptions(value: Any) -> tuple[type[BaseException], ...]:
    if value is None:
        return ()
    kinds = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise UsageError(
            f"retry_on is {shown(value)}; give an exception class, or a tuple of them."
        )
    return kinds


def _class_call(kind: Any) -> tuple[Function, Parameters]:
    """The job's arguments go to `run` if it takes any after `job`, and else to the constructor."""
    run = getattr(kind, "run", None)
    count = len(signature_of(run).parameters) if callable(run) else 0
    if count < 2:
        raise UsageError(f"The class {kind.__name__} needs a method run(self, job) to be a task.")
    run_takes_arguments = count > 2

    def start(*args: Any, **kwargs: Any) -> Any:
        from fusee.worker.context import current

        if run_takes_arguments:
            return kind().run(current(), *args, **kwargs)
        return kind(*args, **kwargs).run(current())

    is_async = inspect.iscoroutinefunction(run)
    function = failing_on_false(start, f"{kind.__name__}.run", is_async=is_async)
    return function, Parameters(run, skip=2) if run_takes_arguments else Parameters(kind)


def failing_on_false(function: Function, what: str, *, is_async: bool) -> Function:
    """Makes a returned `False` a failure."""

    def check(value: object) -> object:
        if value is False:
            raise Refused(f"{what} returned False")
        return value

    async def check_when_done(work: Any) -> object:
        return check(await work)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> object:
        return check(await function(*args, **kwargs))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> object:
        value = function(*args, **kwargs)
        return check_when_done(value) if is_pending(value) else check(value)

    return call_async if is_async else call


def as_context(hook: Function) -> Function:
    """For `around_job`."""
    if inspect.isgeneratorfunction(hook):
        return contextlib.contextmanager(hook)
    if inspect.isasyncgenfunction(hook):
        return contextlib.asynccontextmanager(hook)
    inner = inspect.unwrap(hook)
    is_generator = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
    if is_generator or hasattr(hook, "__enter__") or hasattr(hook, "__aenter__"):
        return hook  # It is a context manager already.
    raise UsageError(f"{shown(hook)} must be a generator that takes the job and yields once.")


def as_enqueue_context(hook: Function) -> Function:
    """For `on_enqueue`, which may be a plain function too."""
    inner = inspect.unwrap(hook)
    if (
        not callable(hook)
        or inspect.iscoroutinefunction(inner)
        or inspect.isasyncgenfunction(inner)
    ):
        raise UsageError(
            f"{shown(hook)} must be a plain function or generator, since `enqueue` runs it too."
        )
    if inspect.isgeneratorfunction(inner):
        return as_context(hook)
    return lambda enqueueing: contextlib.nullcontext(hook(enqueueing))
