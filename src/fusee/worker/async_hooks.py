"""Keeps an async `around_job` hook open while a job runs that is not in the event loop."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any


class _Holder:
    """One task enters and leaves the hook, as context variables and cancel scopes require."""

    def __init__(self, hook: AbstractAsyncContextManager[Any]) -> None:
        self._hook = hook

    async def enter(self) -> contextvars.Context | BaseException:
        """The hook's context variables, or what it has raised."""
        loop = asyncio.get_running_loop()
        self._entered: asyncio.Future[contextvars.Context] = loop.create_future()
        self._job_ended: asyncio.Future[BaseException | None] = loop.create_future()
        self._task = asyncio.create_task(self._hold())
        either: list[asyncio.Future[Any]] = [self._entered, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._entered.done():
            return self._entered.result()
        return self._task.result() or RuntimeError("The hook ended before the job began.")

    async def leave(self, error: BaseException | None) -> BaseException | None:
        if not self._job_ended.done():
            self._job_ended.set_result(error)
        return await self._task

    async def _hold(self) -> BaseException | None:
        try:
            async with self._hook:
                self._entered.set_result(contextvars.copy_context())
                if error := await self._job_ended:
                    raise error
        except BaseException as error:  # A SystemExit that left a task would stop the whole loop.
            return error
        return None


@contextlib.contextmanager
def held_open(
    hook: AbstractAsyncContextManager[Any], wait: Callable[[Awaitable[Any]], Any]
) -> Iterator[None]:
    holder = _Holder(hook)
    if isinstance(context := wait(holder.enter()), BaseException):
        raise context
    tokens = [variable.set(value) for variable, value in context.items()]
    error = None
    try:
        yield
    except BaseException as raised:
        error = raised
    for token in tokens:
        token.var.reset(token)
    if error := wait(holder.leave(error)):
        raise error
