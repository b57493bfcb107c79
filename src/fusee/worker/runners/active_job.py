"""Writes in the ledger which async job is executing, so that a crash or a hang is blamed on it."""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any

from fusee.model import limits
from fusee.system.processes import ledger
from fusee.timing.moments import SECOND
from fusee.worker.context import RunningJob, current_async


def track_active_job(loop: asyncio.AbstractEventLoop, begun: Collection[int]) -> None:
    """Covers the tasks that a job starts too. `begun` has the ids of the worker's running jobs."""
    users_factory: Any = loop.get_task_factory()  # A start hook may have set one.

    def make_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        job = current_async.get()
        if job and asyncio.iscoroutine(work):
            work = _TrackedCoroutine(work, job, begun)
        if users_factory:
            return users_factory(loop, work, **options)
        return asyncio.Task(work, loop=loop, **options)

    loop.set_task_factory(make_task)


class _TrackedCoroutine(Coroutine[Any, Any, Any]):
    """Wraps a coroutine, and names its job in the ledger for the length of each of its steps."""

    __slots__ = ("_begun", "_job", "_longest_step", "_work")

    def __init__(self, work: Any, job: RunningJob, begun: Collection[int]) -> None:
        self._work = work
        self._job = job
        self._longest_step = max(limits.BLOCKED_LOOP, job._rules.grace) * SECOND
        self._begun = begun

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
        slot = self._job._link.slot
        job_before, limit_before = slot[ledger.JOB], slot[ledger.STEP_ENDS]
        job = self._job
        slot[ledger.JOB] = 0 if job._has_ended else job.id  # A task may outlive a job's success.
        if len(self._begun) > (1 if job.id in self._begun else 0):  # Others wait for this step.
            slot[ledger.STEP_ENDS] = job._link.clock() + self._longest_step
        try:
            return step(*values)
        finally:
            slot[ledger.JOB], slot[ledger.STEP_ENDS] = job_before, limit_before
