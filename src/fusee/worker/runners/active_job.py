"""Writes in the ledger which job has the loop, so that a crash or a block is charged to it."""

import asyncio
from collections.abc import Container, Coroutine
from typing import Any

from fusee.system.processes import ledger
from fusee.worker.context import current_async


def track_active_job(
    loop: asyncio.AbstractEventLoop, slot: "memoryview[float]", running: Container[int]
) -> None:
    """Covers the tasks that a job starts too, as `gather` and `wait_for` do."""
    inner: Any = loop.get_task_factory()  # a start hook may have set one

    def make(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        if (job := current_async.get()) and asyncio.iscoroutine(work):
            work = _Traced(work, slot, job.id, running)
        return inner(loop, work, **options) if inner else asyncio.Task(work, loop=loop, **options)

    loop.set_task_factory(make)


class _Traced(Coroutine[Any, Any, Any]):
    __slots__ = ("_job", "_running", "_slot", "_work")

    def __init__(
        self, work: Any, slot: "memoryview[float]", job: int, running: Container[int]
    ) -> None:
        self._work, self._slot, self._job, self._running = work, slot, job, running

    def send(self, value: Any) -> Any:
        return self._step(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._work.throw, *error)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Any:
        return self._work.__await__()

    def __getattr__(self, name: str) -> Any:  # debuggers and anyio read cr_frame and the like
        return getattr(self._work, name)

    def _step(self, step: Any, *values: Any) -> Any:
        before = self._slot[ledger.JOB]  # an eager task takes its first step inside its parent's
        self._slot[ledger.JOB] = self._job if self._job in self._running else 0
        try:
            return step(*values)
        finally:
            self._slot[ledger.JOB] = before
