"""Declares `@app.batch`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fusee.api.batch import BatchTask
from fusee.api.machinery import declaring
from fusee.api.machinery.app_core import AppCore
from fusee.errors import ArgumentError, UsageError
from fusee.model import limits
from fusee.model import options as opts
from fusee.model.calls.annotations import signature_of
from fusee.model.jobs.batches import Batching
from fusee.timing.typed import shown


def add_batch(
    app: AppCore, target: Any, size: object, wait: object, values: Mapping[str, Any]
) -> BatchTask[Any, Any]:
    batching = Batching(
        opts.whole_number(1, limits.BATCH_ITEMS).parse(size, "size"),
        opts.DURATION.parse(wait, "wait"),
    )
    function = declaring.undecorated(target)[0]
    if isinstance(function, type) or not _takes_one_argument(function):
        raise UsageError(
            f"{shown(function)} cannot be a batch; decorate a function that takes one argument, "
            "the list of items."
        )
    options = dict(values)
    if callable(key := options.get("key")):
        options["key"] = lambda item: key(item)  # Whatever it calls its parameter, jobs say `item`.
    elif isinstance(key, str | list | tuple):
        options["key"] = partial(_fields, opts.COMMAND["key"](key, "key"))
    task = declaring.add_task(app, target, options, batching)
    return BatchTask(app, task.handler, function)


def _fields(names: list[str], item: Any) -> list[object]:
    try:
        return [item[name] if isinstance(item, Mapping) else getattr(item, name) for name in names]
    except (KeyError, AttributeError):
        raise ArgumentError(
            f"The batch's key is {', '.join(names)}, so each item needs such a field."
        ) from None


def _takes_one_argument(function: Any) -> bool:
    try:
        signature_of(function).bind([])
    except (TypeError, ValueError):
        return False
    return True
