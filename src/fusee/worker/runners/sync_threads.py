"""Gives each async job a thread for asgiref's `sync_to_async`, through which Django queries go.

Left alone, asgiref makes all such calls of a process on one thread, one after another. A job's
calls must stay on one thread, which has its database connection. So that a worker cannot open
hundreds of connections, there are only so many threads, and further jobs share them.
"""

import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

MOST_THREADS = 32


class _Thread:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, "sync_to_async")
        self.jobs = 0


_threads: list[_Thread] = []


def _least_busy() -> _Thread:
    if len(_threads) < MOST_THREADS and all(thread.jobs for thread in _threads):
        _threads.append(_Thread())
    return min(_threads, key=lambda thread: thread.jobs)


class JobExecutor(Executor):
    """It takes a thread at the job's first call, since most jobs make none."""

    def __init__(self) -> None:
        # If this is set, it is called on the thread before the job's first call and after its last.
        # It is told whether the job has the thread to itself.
        self.tidy: Callable[[bool], None] | None = None
        self._thread: _Thread | None = None
        self._has_ended = False

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._thread is None:
            self._thread = _least_busy()
            if not self._has_ended:  # Else the call is from a task that has outlived its job.
                self._thread.jobs += 1
                self._tidy(self._thread)
        return self._thread.executor.submit(function, *args, **kwargs)

    def end(self) -> None:
        self._has_ended = True
        if self._thread:
            self._tidy(self._thread)
            self._thread.jobs -= 1

    def _tidy(self, thread: _Thread) -> None:
        if self.tidy:
            thread.executor.submit(self.tidy, thread.jobs == 1)


of_job: ContextVar[JobExecutor | None] = ContextVar("fusee_sync_executor", default=None)


def assign() -> JobExecutor | None:
    """Call it in the job's own context. It does nothing for an app that does not use asgiref."""
    if (asgiref := sys.modules.get("asgiref.sync")) is None:
        return None
    executor, key = JobExecutor(), asgiref.ThreadSensitiveContext()
    asgiref.SyncToAsync.context_to_thread_executor[key] = executor
    asgiref.SyncToAsync.thread_sensitive_context.set(key)
    of_job.set(executor)
    return executor
