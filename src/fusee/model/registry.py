"""What an app has declared, with the code behind it. Workers read it; supervisors never do."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fusee.errors import UsageError
from fusee.model import keys
from fusee.model.awaiting import is_pending
from fusee.model.tasks import Declarations, ScheduleSpec, TaskSpec

if TYPE_CHECKING:
    from fusee.model.messages import Source
    from fusee.model.signature import Signature

Function = Callable[..., Any]
Around = Callable[[Any], AbstractContextManager[Any]]


class Handler:
    def __init__(
        self,
        spec: TaskSpec,
        function: Function | None = None,
        *,
        typed_by: tuple[Any, int] | None = None,
        key: Function | None = None,
        retry_on: tuple[type[BaseException], ...] = (),
        around: Sequence[Around] = (),
    ) -> None:
        """`typed_by` is the callable whose parameters, less the first few, are the job's."""
        self.spec = spec
        self.function = function
        self.typed_by = typed_by or ((function, 0) if function else None)
        self.returned_by: Function | None = None  # if another callable annotates its result
        self.key = key
        self.retry_on = retry_on
        self.around = around

    @cached_property
    def signature(self) -> "Signature":
        from fusee.model.signature import Signature

        return Signature(self.spec.name, *(self.typed_by or ()))

    @cached_property
    def result_signature(self) -> "Signature":
        from fusee.model.signature import Signature

        return Signature(self.spec.name, self.returned_by) if self.returned_by else self.signature

    def with_key(self, key: object) -> "Handler":
        """For `using(key=)`. The job's gate is stored with it, so no worker needs this key."""
        import copy

        if key is not None and not callable(key):
            raise UsageError(
                f"key is a {type(key).__name__}; give a function of the job's arguments."
            )
        changed = copy.copy(self)
        changed.key = key
        return changed

    def keys(
        self, app: str, options: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[str | None, str | None]:
        """The gate and the unique key of one call."""
        key = ""
        if self.key and keys.is_gated(self.spec, options):
            key = keys.digest(self.key(*args, **kwargs))
        unique = options.get("unique") or None
        if unique is not None:
            same = self.signature.named(args, kwargs) if unique is True else unique
            unique = keys.unique_key(app, self.spec.name, same, options.get("unique_until"))
        return keys.job_gate(self.spec, options, key), unique


class Registry:
    def __init__(self, name: str, database: str | None, durability: str) -> None:
        self.name = name
        self.database = database
        self.durability = durability
        self.module = ""  # the one that made the app
        self.include: list[str] = []
        self.notify: list[str] = []
        self.handlers: dict[str, Handler] = {}  # by name and by alias
        self.schedules: dict[str, ScheduleSpec] = {}
        self.on_start: list[Function] = []
        self.on_stop: list[Function] = []
        self.around: list[Around] = []
        self.close: Callable[[], None] = lambda: None  # closes the app's own connections
        if loading:
            made.append(self)

    def add(self, handler: Handler, *aliases: str, schedule: ScheduleSpec | None = None) -> None:
        for name in (handler.spec.name, *aliases):
            if name in self.handlers:
                raise UsageError(
                    f"This app already has a task or schedule named {name!r}; "
                    "give the second one its own with name=."
                )
            self.handlers[name] = handler
        if schedule:
            self.schedules[schedule.name] = schedule

    def import_included(self) -> None:
        import importlib

        from fusee.model.modules import share_script

        for module in self.include:
            share_script(self.module)  # they import the app by its module's name
            importlib.import_module(module)

    def declarations(self) -> Declarations:
        tasks = [handler.spec._replace(name=name) for name, handler in self.handlers.items()]
        return Declarations(tasks, list(self.schedules.values()), self.notify)


def call_hooks(hooks: Sequence[Function], wait: Callable[[Awaitable[Any]], object]) -> None:
    for hook in hooks:
        if is_pending(value := hook()):
            wait(value)


class HasRegistry:
    registry: Registry


class RunReached(BaseException):
    """Ends the import of a script at its call to `app.run()`."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry


loading: "list[Source]" = []  # the app that this process is importing, while it does
made: list[Registry] = []  # the apps that such imports have made
