"""`@app.poll`: a loop that makes one job for each row of the user's own table."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fusee.api.machinery import declaring
from fusee.api.machinery.app_core import AppCore
from fusee.api.machinery.loops import add_loop
from fusee.api.sending import Prepared
from fusee.api.task import Task
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls.keys import CallKeys
from fusee.model.declarations.handler import Function
from fusee.model.declarations.tasks import item_task_name
from fusee.model.schedules import each_host

_BATCH = 1000  # This many items are stored in one transaction.
_LOOP_OPTIONS = (*opts.SCHEDULE, "name")


def add_poll(
    app: AppCore,
    target: Any,
    fetch: Callable[[], Any],
    unique: Function | None,
    values: Mapping[str, Any],
) -> Task[..., Any]:
    """The decorated function becomes the task NAME.item, and a loop NAME feeds that task."""
    from fusee.model.calls.rows import RowSignature

    if not callable(fetch) or not (unique is None or callable(unique)):
        raise UsageError(
            "@app.poll takes a function that returns the items, and unique= a function of one item."
        )
    if values.get("each_host"):
        raise each_host.refusal_of_polls()
    name = values.get("name") or declaring.own_name(target)
    item_options = {key: value for key, value in values.items() if key not in _LOOP_OPTIONS}
    task = declaring.add_task(app, target, {"name": item_task_name(name), **item_options})
    task.handler.signature = RowSignature(task.name, *(task.handler.parameters or ()))
    poller = _Poller(app, task, fetch, unique)
    options = opts.only(values, (*_LOOP_OPTIONS, "queue", "hosts")) | {"name": name}
    options["idle"] = options.pop("every", opts.default("idle"))
    add_loop(app, poller.apoll if inspect.iscoroutinefunction(fetch) else poller.poll, options)
    return task


class _Poller:
    def __init__(
        self, app: AppCore, task: Task[..., Any], fetch: Function, unique: Function | None
    ) -> None:
        self._app = app
        self._task = task
        self._fetch = fetch
        self._unique = unique

    def poll(self) -> None:
        taken_keys = self._taken_keys()
        self._store(*self._prepare(taken_keys, self._fetch()))

    async def apoll(self) -> None:
        import asyncio

        taken_keys = await asyncio.to_thread(self._taken_keys)
        await asyncio.to_thread(self._store, *self._prepare(taken_keys, await self._fetch()))

    def _taken_keys(self) -> set[str]:
        """The unique keys of the items that need no new job.

        They are read before the fetch, since a job that ends meanwhile may still be among its rows.
        """
        from fusee.store.queries.job_queries import unsettled_keys

        app, name = self._app, self._task.name
        return app.store.read(lambda db: unsettled_keys(db, app.name, name))

    def _keys(self, item: Any) -> CallKeys:
        from fusee.model.calls.rows import plain_row

        if self._unique is None:
            key = plain_row(item)
        else:
            try:
                key = self._unique(item)
            except TypeError:  # SQLAlchemy's rows and named tuples have no row["id"].
                key = self._unique(plain_row(item))
        return self._task.handler.keys_for(self._app.name, key)

    def _prepare(self, taken_keys: set[str], fetched: object) -> tuple[Prepared, Exception | None]:
        handler, refused = self._task.handler, None
        texts: list[str] = []
        call_keys: list[CallKeys] = []
        # Each item is encoded at once, since a generator may change what it has yielded.
        for item in _items(fetched):
            try:
                keys = self._keys(item)
                if not taken_keys.isdisjoint((keys.unique, *keys.former)):
                    continue
                taken_keys.add(keys.unique or "")
                text = handler.signature.encode([item], {})
                call = handler.signature.decode(text) if handler.key else ([], {})
                limit = handler.keys(self._app.name, handler.spec.options, *call).limit
            except Exception as error:  # The user's unique= or key= may raise anything.
                refused = error
                continue
            texts.append(text)
            call_keys.append(keys._replace(limit=limit))
        return Prepared(texts, call_keys), refused

    def _store(self, prepared: Prepared, refused: Exception | None) -> None:
        """An item that cannot be stored fails the poll, but only after all the others are in."""
        texts, call_keys = prepared
        for start in range(0, len(texts), _BATCH):
            part = slice(start, start + _BATCH)
            self._task.sender.store(Prepared(texts[part], call_keys[part]), connection=None)
        if refused:
            raise refused


def _items(items: object) -> Iterable[Any]:
    if items is None:
        return []
    if inspect.iscoroutine(items):
        items.close()
        raise UsageError(
            "The poll's fetch returned a coroutine; make it an `async def` that awaits the query "
            "and returns a list of items."
        )
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise UsageError(
            f"The poll's fetch returned a {type(items).__name__}; return a list of items."
        )
    return items
