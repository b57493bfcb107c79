"""What an app has declared, with the code behind it. Workers read it; supervisors never do."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fusee.errors import UsageError
from fusee.model.calls import keys
from fusee.model.calls.awaiting import is_pending
from fusee.model.calls.keys import CallKeys
from fusee.model.declarations.tasks import Declarations, ScheduleSpec, TaskSpec
from fusee.model.jobs.gates import NO_KEY

if TYPE_CHECKING:
    from fusee.model.calls.signature import Signature
    from fusee.model.nodes.messages import Source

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
        from fusee.model.calls.signature import Signature

        return Signature(self.spec.name, *(self.typed_by or ()))

    @cached_property
    def result_signature(self) -> "Signature":
        from fusee.model.calls.signature import Signature

        return Signature(self.spec.name, self.returned_by) if self.returned_by else self.signature

    def with_key(self, key: object) -> "Handler":
        """For `using(key=)`. The key is stored with the job, so no worker needs this function."""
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
    ) -> CallKeys:
        """The keys of one call. Every way of adding a job gets them here, so they all agree."""
        spec, limit = self.spec, None
        if (self.key or spec.keyed) and spec.gate_for(options):
            limit = keys.number_for(self.key(*args, **kwargs)) if self.key else NO_KEY
        unique = options.get("unique")
        if not unique:
            return CallKeys(limit)
        same = self.signature.named(args, kwargs) if unique is True else unique
        return self.keys_for(app, same, limit)

    def keys_for(self, app: str, identity: object, limit: int | None = None) -> CallKeys:
        """The keys of a call that is a duplicate of all others with this `identity`."""
        spec = self.spec
        former = tuple([keys.unique_key(app, alias, identity) for alias in spec.names[1:]])
        return CallKeys(limit, keys.unique_key(app, spec.own_name, identity), former)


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
        if aliases:
            handler.spec = handler.spec._replace(names=(handler.spec.name, *aliases))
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

        from fusee.model.declarations.modules import share_script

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
