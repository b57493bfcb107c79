"""A task: a function that can also be enqueued."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from fusee.errors import UsageError

if TYPE_CHECKING:
    import fusee
    from fusee.api.job import Job
    from fusee.api.machinery.app_core import AppCore
    from fusee.api.option_types import CallOptions, TaskOptions
    from fusee.api.sending import Sender
    from fusee.api.workflows import Step
    from fusee.model.declarations.handler import Handler

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Task(Generic[P, R]):
    def __init__(
        self, app: AppCore, handler: Handler, target: Callable[P, R] | None = None
    ) -> None:
        if target is not None:
            functools.update_wrapper(self, target, updated=())
        self._app = app
        self.name = handler.spec.name
        self.handler = handler
        self.target = target
        self._given: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the function here and now."""
        if self.target is None:
            raise UsageError(f"{self.name} is a command, which only a node runs; use enqueue().")
        return self.target(*args, **kwargs)

    def __mro_entries__(self, bases: object) -> tuple[Any]:
        return (self.target,)  # This lets a decorated class still be inherited from.

    @property
    def app(self) -> fusee.App:
        return cast("fusee.App", self._app)

    @functools.cached_property
    def sender(self) -> Sender:
        from fusee.api.sending import Sender

        return Sender(self._app, self.name, self.handler, self._given)

    def using(self, **options: Unpack[CallOptions]) -> Self:
        """The same task with other options for the jobs that it enqueues."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), _given={**self._given, **options})
        if options.keys() == {"connection"}:  # A service does this for each job that it enqueues.
            changed.sender = self.sender.on(options["connection"])
            return changed
        vars(changed).pop("sender", None)
        sender = changed.sender  # This refuses a wrong option where it was written.
        if sender.after:
            changed._given["after"] = sender.after  # A generator can be read only once.
        return changed

    @overload
    def on_failure(self, target: Callable[[Job], T], /) -> Task[[Job], T]: ...
    @overload
    def on_failure(self, /, **options: Unpack[TaskOptions]) -> Decorator: ...
    def on_failure(self, target: Any = None, /, **options: Any) -> Any:
        """Runs the function for each job that fails for good, or is cancelled after a step."""
        # The declaring module imports this one, so the app is asked.
        decorate = functools.partial(self._app._add_failure_handler, self.handler, values=options)
        return decorate if target is None else decorate(target)

    # Each of these has a first form for an async function, whose job gives what it awaits.

    @overload
    def enqueue(self: _Async[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Job[T]: ...
    @overload
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    def enqueue(self, /, *args: Any, **kwargs: Any) -> Job:
        """Stores a job. When this returns, the job is committed."""
        return self.sender.send((args, kwargs))

    @overload
    async def aenqueue(self: _Async[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Job[T]: ...
    @overload
    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> Job:
        return await self.sender.send_async((args, kwargs))

    @overload
    def enqueue_many(self: _Async[P, T], calls: Iterable[Mapping[str, Any]]) -> list[Job[T]]: ...
    @overload
    def enqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> list[Job[R]]: ...
    def enqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> list[Job]:
        """One job for each dict of keyword arguments: all of them, or none."""
        return self.sender.store(self.sender.prepare_many(calls), self.sender.connection())

    @overload
    async def aenqueue_many(
        self: _Async[P, T], calls: Iterable[Mapping[str, Any]]
    ) -> list[Job[T]]: ...
    @overload
    async def aenqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> list[Job[R]]: ...
    async def aenqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> list[Job]:
        prepared = self.sender.prepare_many(calls)
        return await self.sender.store_async(prepared, self.sender.connection())

    @overload
    def step(self: _Async[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Step[T]: ...
    @overload
    def step(self, /, *args: P.args, **kwargs: P.kwargs) -> Step[R]: ...
    def step(self, /, *args: Any, **kwargs: Any) -> Step:
        """A call that is not enqueued yet, for `app.chain` and `app.group`."""
        from fusee.api.workflows import Step

        prepared = self.sender.prepare((args, kwargs))
        return Step(self.sender, prepared, names_connection="connection" in self._given)


_Async = Task[P, Coroutine[Any, Any, T]]


class Decorator(Protocol):
    @overload
    def __call__(self, target: type[Any], /) -> Task[..., Any]: ...
    @overload
    def __call__(self, target: Callable[P, T], /) -> Task[P, T]: ...
