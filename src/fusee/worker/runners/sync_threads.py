"""Gives each async job a thread for asgiref's `sync_to_async`, through which Django queries go.

Left alone, asgiref makes all such calls of a process on one thread, one after another. A job's
calls must stay on one thread, which has its database connection.
"""

import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

_idle: list[ThreadPoolExecutor] = []  # Each has one thread. The last is used first.


class JobExecutor(Executor):
    """It takes a thread at the job's first call, since most jobs make none."""

    def __init__(self) -> None:
        # If this is set, it is called on the thread before the job's first call and after its last.
        self.tidy: Callable[[], None] | None = None
        self._thread: ThreadPoolExecutor | None = None
        self._has_ended = False

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        thread = self._thread or self._take_thread()
        future = thread.submit(function, *args, **kwargs)
        if self._has_ended:  # The call is from a task that has outlived its job.
            self.end()
        return future

    def _take_thread(self) -> ThreadPoolExecutor:
        self._thread = _idle.pop() if _idle else ThreadPoolExecutor(1, "sync_to_async")
        if self.tidy:
            self._thread.submit(self.tidy)
        return self._thread

    def end(self) -> None:
        """The thread is free for another job once it has made the calls that it was given."""
        self._has_ended = True
        if thread := self._thread:
            self._thread = None
            thread.submit(self.tidy or _nothing).add_done_callback(lambda _: _idle.append(thread))


def _nothing() -> None:
    pass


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
