"""Wraps a function so that a lock is held for as long as its body runs."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from typing import Any

from fusee.errors import UsageError


def holding(guard: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`guard` works in `with` and `async with`. Calling a generator or coroutine runs nothing."""
    _check(function)

    def plain(*args: Any, **kwargs: Any) -> Any:
        with guard:
            value = function(*args, **kwargs)
        return hidden(value) if inspect.iscoroutine(value) else value

    async def hidden(work: Any) -> Any:
        """Another decorator can hide that a function is async. Its body has yet to run."""
        with closing(work):
            async with guard:
                return await work

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with guard:
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with guard:
            return await function(*args, **kwargs)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        async with guard, aclosing(function(*args, **kwargs)) as items:
            step = items.asend(None)
            while True:  # there is no `yield from` to pass on what is sent or thrown
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = items.asend((yield item))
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


def _check(function: Callable[..., Any]) -> None:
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
