"""`@app.poll`: a loop that makes one job for each row of the user's own table."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from fusee.api.machinery import declaring
from fusee.api.sending import Prepared
from fusee.api.task import Task
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls.keys import CallKeys
from fusee.model.declarations.registry import Function

if TYPE_CHECKING:
    from fusee.api.app import App

_BATCH = 1000  # items stored in one transaction
_OF_THE_LOOP = (*opts.SCHEDULE, "name")


def add_poll(
    app: "App",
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
    name = values.get("name") or declaring.own_name(target)
    of_items = {key: value for key, value in values.items() if key not in _OF_THE_LOOP}
    task: Task[..., Any] = app.task(name=f"{name}.item", **of_items)(target)
    task.handler.signature = RowSignature(task.name, *(task.handler.typed_by or ()))
    feeder = _Feeder(task, fetch, unique)
    options = opts.only(values, (*_OF_THE_LOOP, "queue")) | {"name": name}
    options["idle"] = options.pop("every", 1)
    app.loop(**options)(feeder.apoll if inspect.iscoroutinefunction(fetch) else feeder.poll)
    return task


class _Feeder:
    def __init__(self, task: Task[..., Any], fetch: Function, unique: Function | None) -> None:
        self._task = task
        self._fetch = fetch
        self._unique = unique

    def poll(self) -> None:
        busy = self._unsettled()
        self._store(*self._prepare(busy, self._fetch()))

    async def apoll(self) -> None:
        import asyncio

        busy = await asyncio.to_thread(self._unsettled)
        await asyncio.to_thread(self._store, *self._prepare(busy, await self._fetch()))

    def _unsettled(self) -> set[str]:
        """Read before the fetch, since a job that ends meanwhile may still be among its rows."""
        from fusee.store.queries.job_queries import unsettled_keys

        app, name = self._task.app, self._task.name
        return app.store.read(lambda db: unsettled_keys(db, app.name, name))

    def _keys(self, item: Any) -> CallKeys:
        from fusee.model.calls.rows import plain_row

        if self._unique is None:
            key = plain_row(item)
        else:
            try:
                key = self._unique(item)
            except TypeError:  # SQLAlchemy's rows and named tuples have no row["id"]
                key = self._unique(plain_row(item))
        return self._task.handler.keys_for(self._task.app.name, key)

    def _prepare(self, busy: set[str], fetched: object) -> tuple[Prepared, Exception | None]:
        handler, refused = self._task.handler, None
        texts: list[str] = []
        keyed: list[CallKeys] = []
        for item in _items(fetched):  # each at once, since a generator may change what it yielded
            try:
                keys = self._keys(item)
                if not busy.isdisjoint((keys.unique, *keys.former)):
                    continue
                busy.add(keys.unique or "")
                text = handler.signature.encode([item], {})
                call = handler.signature.decode(text) if handler.key else ([], {})
                limit = handler.keys(self._task.app.name, handler.spec.options, *call).limit
            except Exception as error:  # of the user's unique= or key=, too
                refused = error
                continue
            texts.append(text)
            keyed.append(keys._replace(limit=limit))
        return Prepared(texts, keyed), refused

    def _store(self, prepared: Prepared, refused: Exception | None) -> None:
        """An item that cannot be stored fails the poll, but only after all the others are in."""
        texts, keyed = prepared
        for start in range(0, len(texts), _BATCH):
            part = slice(start, start + _BATCH)
            self._task.sender.store(Prepared(texts[part], keyed[part]), None)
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
