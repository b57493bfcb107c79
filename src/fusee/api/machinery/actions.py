"""The object queue: named actions on anything that has an id."""

import contextlib
import inspect
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fusee.api.machinery import declaring
from fusee.api.machinery.app_core import AppCore
from fusee.api.task import Task
from fusee.errors import UsageError, suggest
from fusee.model import limits
from fusee.model.calls.annotations import signature_of
from fusee.model.declarations.handler import Function
from fusee.model.jobs.raises import Skip
from fusee.model.options import check_name
from fusee.timing.typed import shown

if TYPE_CHECKING:
    from fusee.api.job import Job

_NOT_FOUND_ERRORS = ("DoesNotExist", "ObjectDoesNotExist", "NoResultFound", "LookupError")
_UNIQUE = {"unique": True, "unique_until": "started"}


class Actions:
    def __init__(self, app: AppCore) -> None:
        self._app = app
        self._tasks: dict[type, dict[str, Task[..., Any]]] = {}

    def add(
        self,
        kind: type,
        action: str,
        load: Function | None,
        handle: Function,
        values: Mapping[str, Any],
    ) -> None:
        if not isinstance(kind, type):
            raise UsageError(f"An action belongs to a class, and {shown(kind)} is none.")
        check_name(action, "The action's name", limits.SHORT_NAME)
        is_async = inspect.iscoroutinefunction(handle)
        loader = load or default_loader(kind, is_async=is_async)
        if not callable(loader):
            raise UsageError(f"load is {shown(load)}; give a function from an id to the object.")
        if inspect.iscoroutinefunction(loader) and not is_async:
            raise UsageError(
                f"The load function of {action!r} is async, so its handler must be too."
            )
        call = _with_job(handle, action)

        def run(id: Any, form: str | None = None) -> Any:
            with _Loading(kind, _restored_id(id, form)) as loading:
                found = loading.check(loader(loading.id))
            return call(found)

        async def run_async(id: Any, form: str | None = None) -> Any:
            import asyncio

            with _Loading(kind, _restored_id(id, form)) as loading:
                found = await asyncio.to_thread(loader, loading.id)
                found = loading.check(await found if inspect.isawaitable(found) else found)
            return await call(found)

        options = {"name": f"{declaring.default_name(kind)}.{action}", **_UNIQUE, **values}
        if callable(key := values.get("key")):
            options["key"] = lambda id, form=None: key(_restored_id(id, form))
        body = run_async if is_async else run
        function = declaring.failing_on_false(body, f"The action {action}", is_async=is_async)
        task = declaring.add_task(self._app, function, options)
        task.handler.returned_by = handle
        self._tasks.setdefault(kind, {})[action] = task

    def _tasks_of(self, thing: object) -> dict[str, Task[..., Any]]:
        inherited = reversed(thing.__class__.__mro__)
        return {
            name: task for kind in inherited for name, task in self._tasks.get(kind, {}).items()
        }

    def enqueue(self, thing: object, action: str, options: Mapping[str, Any]) -> "Job":
        tasks = self._tasks_of(thing)
        if action not in tasks:
            kind = type(thing).__name__
            declare = f" Declare it with @app.action({kind}, {action!r}, load=...)."
            hint = suggest(action, list(tasks)) or declare
            raise UsageError(f"{kind} has no action {action!r}.{hint}")
        task = tasks[action].using(**options) if options else tasks[action]
        return task.enqueue(**_id_arguments(thing))

    def jobs(self, thing: object) -> "list[Job]":
        from fusee.api.job import Job
        from fusee.store.queries import job_queries

        app, call = self._app, _id_arguments(thing)
        each = [
            task.handler.keys(app.name, _UNIQUE, (), call)
            for task in self._tasks_of(thing).values()
        ]
        keys = [key for one in each for key in (one.unique, *one.former) if key]
        return [Job(app, job) for job in app.store.read(lambda db: job_queries.with_keys(db, keys))]


def _with_job(handle: Function, action: str) -> Function:
    """A handler takes the object, and may take the running job after it."""
    signature = signature_of(handle)
    with contextlib.suppress(TypeError):
        signature.bind(None)
        return handle
    try:
        signature.bind(None, None)
    except TypeError:
        raise UsageError(
            f"The handler of {action!r} takes {signature}; it must take the object, "
            "or the object and the job."
        ) from None
    from fusee.worker.context import current

    return lambda thing: handle(thing, current())


def _id_arguments(thing: Any) -> dict[str, Any]:
    """The arguments of an action's job. `form` names a type of id that JSON would lose."""
    value = getattr(thing, "pk", None)
    if value is None:
        value = getattr(thing, "id", None)
    if value is None:
        raise UsageError(f"{shown(thing)} has no id, so no worker could load it; save it first.")
    if isinstance(value, tuple):
        return {"id": list(value), "form": "tuple"}
    if type(value).__name__ == "UUID":
        return {"id": str(value), "form": "uuid"}
    return {"id": value}


def _restored_id(value: Any, form: str | None) -> Any:
    from uuid import UUID

    if form == "uuid":
        return UUID(value)
    if form == "tuple":
        return tuple(value)
    return value


def default_loader(kind: Any, *, is_async: bool = False) -> Function:
    if hasattr(kind, "_default_manager"):  # It is a Django model.
        return lambda id: getattr(kind._default_manager, "aget" if is_async else "get")(pk=id)
    get = getattr(kind, "get", None)
    if inspect.ismethod(get) or isinstance(vars(kind).get("get"), staticmethod):
        return get  # type: ignore[return-value]
    raise UsageError(
        f"An action on {kind.__name__} needs load=, a function from an id to the object."
    )


class _Loading:
    """A loader says that its object is gone by returning None, or by raising a lookup error."""

    def __init__(self, kind: type, id: object) -> None:
        self.id = id
        self._gone = Skip(f"{kind.__name__} {id} is gone: it no longer exists")

    def __enter__(self) -> "_Loading":
        return self

    def __exit__(self, kind: type | None, error: object, trace: object) -> None:
        if isinstance(error, KeyError) and not any(map(self._names_id, error.args)):
            return  # A miss of some other key is a bug, and must not pass for a deleted object.
        if kind and any(base.__name__ in _NOT_FOUND_ERRORS for base in kind.__mro__):
            raise self._gone from None

    def _names_id(self, key: object) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(str(self.id))}(?!\w)", str(key)))

    def check(self, found: object) -> object:
        if found is None:
            raise self._gone
        return found
