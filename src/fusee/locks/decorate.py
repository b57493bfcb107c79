"""Wraps a function so that a lock is held for as long as its body runs."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing
from typing import Any


def holding(guard: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`guard` works in `with` and `async with`. Calling a generator or coroutine runs nothing."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        with guard:
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with guard:
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with guard:
            return await function(*args, **kwargs)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with guard, aclosing(function(*args, **kwargs)) as items:
            async for item in items:
                yield item

    wrapper: Callable[..., Any] = plain
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)
