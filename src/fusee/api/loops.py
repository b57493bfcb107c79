"""Loops and polls: schedules that are timed from the end of their last call."""

import inspect
import time
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fusee.api import declaring, scheduling
from fusee.api.task import Task
from fusee.errors import ArgumentError, UsageError
from fusee.model import options as opts
from fusee.model.raises import Again
from fusee.model.registry import Function
from fusee.timing import moments
from fusee.timing.rule import Rule

if TYPE_CHECKING:
    from fusee.api.app import App

_BURST = 0.5  # seconds of calls in one attempt, after which `off` and a reload take effect
_ITEMS = 1000  # stored in one transaction


@lru_cache(maxsize=100)
def _pace(options: str | None) -> tuple[float, Rule | None]:
    from fusee.model.tasks import job_options

    found = job_options({}, options)
    return found.get("idle", 0), Rule.from_data(
        opts.only(found, opts.RULE)
    ) if "every" in found else None


class _Burst:
    """Says whether to call again. When it is over, it hands the job back for its pause."""

    def __init__(self) -> None:
        from fusee.worker.context import current

        self._job = current()
        self._idle, self._rule = _pace(self._job._claim.options)
        self._end = time.monotonic() + _BURST
        self._check()

    def _check(self) -> None:
        closed = self._rule and not self._rule.allows(max(moments.now(), self._job._claim.due))
        if closed or time.monotonic() > self._end or self._job._wanted_back():
            raise Again(0)

    def goes_on(self, value: object) -> bool:
        if self._job._later or self._rule is None:  # enqueued by hand: one call
            return False
        if not value:
            raise Again(self._idle)
        self._check()
        self._job._start_clock()  # a timeout is for one call
        return True


def add_loop(app: "App", target: Any, values: Mapping[str, Any]) -> Task[..., Any]:
    function = declaring.undecorated(target)[0]
    if not callable(function) or isinstance(function, type):
        raise UsageError("@app.loop takes a function; for a class, inherit from fusee.Daemon.")
    if stray := [
        name for name in ("every", "cron", "overlap", "missed", "spread") if name in values
    ]:
        raise UsageError(f"A loop has no {stray[0]}: it runs again at once, or after idle=.")

    def loop() -> None:
        burst = _Burst()
        while burst.goes_on(function()):
            pass

    async def loop_async() -> None:
        import asyncio

        burst = _Burst()
        while burst.goes_on(await function()):
            await asyncio.sleep(0)

    runs = loop_async if inspect.iscoroutinefunction(function) else loop
    runs.__signature__ = inspect.signature(function)  # type: ignore[union-attr]
    options = {"workers": 1, "idle": 1, **opts.merged(values), "every": 1}
    return scheduling.add_function(app, target, None, options, runs)


def add_poll(
    app: "App",
    target: Any,
    fetch: Callable[[], Any],
    unique: Function | None,
    values: Mapping[str, Any],
) -> Task[..., Any]:
    """The decorated function becomes a task, and a loop of its name feeds that task."""
    if not callable(fetch) or not (unique is None or callable(unique)):
        raise UsageError(
            "@app.poll takes a function that returns the items, and unique= a function of one item."
        )
    own = (*opts.SCHEDULE, "name")
    name = values.get("name") or declaring.own_name(target)
    task: Task[..., Any] = app.task(
        name=f"{name}.item", **{k: v for k, v in values.items() if k not in own}
    )(target)

    def store(busy: set[str], items: Iterable[Any] | None) -> None:
        _store_items(task, unique or (lambda item: item), busy, items or ())

    def poll() -> None:
        busy = _unsettled(
            task
        )  # before the fetch: one that ends meanwhile may still be in its rows
        store(busy, fetch())

    async def poll_async() -> None:
        busy = _unsettled(task)
        store(busy, await fetch())

    options = opts.only(values, own) | opts.only(values, ["queue"]) | {"name": name}
    options["idle"] = options.pop("every", 1)
    add_loop(app, poll_async if inspect.iscoroutinefunction(fetch) else poll, options)
    return task


def _unsettled(task: Task[..., Any]) -> set[str]:
    from fusee.store.job_queries import unsettled_keys

    return task.app.store.read(lambda db: unsettled_keys(db, task.app.name, task.name))


def _store_items(
    task: Task[..., Any], unique: Function, busy: set[str], items: Iterable[Any]
) -> None:
    """An item that cannot be stored fails the poll, but only after all the others are in."""
    from fusee.api.sending import Prepared
    from fusee.model import keys

    sender, refused = task.sender, None
    rows = []
    for found in list(items):
        item = dict(found) if hasattr(found, "keys") else getattr(found, "_mapping", found)
        item = dict(item) if isinstance(item, Mapping) else item
        if (key := keys.unique_key(task.app.name, task.name, unique(found), None)) not in busy:
            busy.add(key)
            try:
                [text], keyed = sender.prepare([((_plain(task, item),), {})])
                rows.append((text, (keyed[0][0] if keyed else None, key)))
            except ArgumentError as error:
                refused = error
    for start in range(0, len(rows), _ITEMS):
        batch = rows[start : start + _ITEMS]
        sender.store(Prepared([text for text, _ in batch], [own for _, own in batch]), None)
    if refused:
        raise refused


def _plain(task: Task[..., Any], item: Any) -> Any:
    """A driver's row is a tuple, which arrives as one only if the parameter says so."""
    if type(item) is not tuple:
        return item
    try:
        task.sender.prepare([((item,), {})])
    except ArgumentError:
        return list(item)
    return item
