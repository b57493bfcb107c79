"""Wraps a function so that a lock is held for as long as its body runs."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from typing import Any

from fusee.errors import UsageError


def with_lock(lock: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`lock` must work in both `with` and `async with`.

    Calling a generator or a coroutine function runs none of its body. So each kind of function
    needs a wrapper of the same kind.
    """
    _refuse_tasks_and_classes(function)

    def plain(*args: Any, **kwargs: Any) -> Any:
        with lock:
            value = function(*args, **kwargs)
        # Another decorator can hide that a function is async. Its body has then yet to run.
        return await_with_lock(value) if inspect.iscoroutine(value) else value

    async def await_with_lock(work: Any) -> Any:
        with closing(work):
            async with lock:
                return await work

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with lock:
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with lock:
            return await function(*args, **kwargs)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        # Async generators have no `yield from`, so this loop passes on what is sent or thrown.
        async with lock, aclosing(function(*args, **kwargs)) as items:
            step = items.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    sent = yield item
                    step = items.asend(sent)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    step = items.athrow(error)

    wrapper: Callable[..., Any] = plain
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)


def _refuse_tasks_and_classes(function: Callable[..., Any]) -> None:
    name = getattr(function, "__name__", function)
    if hasattr(function, "enqueue"):
        raise UsageError(
            f"{name!r} is already a task, and its jobs would run without the lock. Put the lock's "
            "decorator below the app's, directly on the function."
        )
    if isinstance(function, type):
        raise UsageError(
            f"{name!r} is a class, and the lock would cover only the making of an instance. "
            "Put the decorator on a method, such as run."
        )
