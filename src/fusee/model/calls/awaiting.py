"""Tells unfinished work from a finished value, in what a plain function returns."""

from collections.abc import Awaitable
from typing import Any


class Handle:
    """It can be awaited, but it stands for other jobs, which returning it must not wait for."""

    __slots__ = ()


async def awaited(work: Awaitable[Any]) -> Any:
    """For the parts of asyncio that take a coroutine, and no other awaitable."""
    return await work


def is_pending(value: object) -> bool:
    """A plain decorator hides that a function is async; its work is not done until awaited."""
    return isinstance(value, Awaitable) and not isinstance(value, Handle)
