"""Writes in the ledger which async job is executing, so that a crash or a hang is blamed on it."""

import asyncio
from collections.abc import Container, Coroutine
from typing import Any

from fusee.system.processes import ledger
from fusee.worker.context import current_async


def track_active_job(
    loop: asyncio.AbstractEventLoop, slot: "memoryview[float]", running: Container[int]
) -> None:
    """Covers the tasks that a job starts too, as `gather` and `wait_for` do."""
    users_factory: Any = loop.get_task_factory()  # A start hook may have set one.

    def make_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        job = current_async.get()
        if job and asyncio.iscoroutine(work):
            work = _TrackedCoroutine(work, slot, job.id, running)
        if users_factory:
            return users_factory(loop, work, **options)
        return asyncio.Task(work, loop=loop, **options)

    loop.set_task_factory(make_task)


class _TrackedCoroutine(Coroutine[Any, Any, Any]):
    """Wraps a coroutine, and names its job in the ledger for the length of each of its steps."""

    __slots__ = ("_job", "_running", "_slot", "_work")

    def __init__(
        self, work: Any, slot: "memoryview[float]", job: int, running: Container[int]
    ) -> None:
        self._work = work
        self._slot = slot
        self._job = job
        self._running = running

    def send(self, value: Any) -> Any:
        return self._step(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._work.throw, *error)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Any:
        return self._work.__await__()

    def __getattr__(self, name: str) -> Any:  # Debuggers and anyio read cr_frame and the like.
        return getattr(self._work, name)

    def _step(self, step: Any, *values: Any) -> Any:
        # An eager task takes its first step inside a step of its parent, so steps can nest.
        before = self._slot[ledger.JOB]
        self._slot[ledger.JOB] = self._job if self._job in self._running else 0
        try:
            return step(*values)
        finally:
            self._slot[ledger.JOB] = before
