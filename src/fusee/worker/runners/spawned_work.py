"""Tracks the threads and processes that async jobs start, which a cancel would leave running."""

import asyncio
import functools
import os
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from fusee.system.processes import tree
from fusee.worker.context import RunningJob, current_async

_VARIABLE = "FUSEE_ASYNC_JOB"


class SpawnedWork(ThreadPoolExecutor):
    def __init__(self, loop: asyncio.AbstractEventLoop, marker: str) -> None:
        super().__init__(max_workers=64, thread_name_prefix="asyncio")
        self._marker = marker
        # Weak, since a task that a job left behind may go on starting things in its name.
        self._calls = WeakKeyDictionary[RunningJob, set[Future[Any]]]()
        self._spawners = WeakSet[RunningJob]()
        loop.set_default_executor(self)
        self._mark_processes()

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(function, *args, **kwargs)
        if job := current_async.get():
            calls = self._calls.setdefault(job, set())
            calls.add(future)
            future.add_done_callback(calls.discard)
        return future

    def _mark_processes(self) -> None:
        """Jobs share this worker's session, so only a variable can say whose a process is.

        It cannot go in os.environ, from where a neighbour would copy it to its own processes.
        """
        plain = subprocess.Popen.__init__

        @functools.wraps(plain)
        def marked(process: Any, /, *args: Any, **kwargs: Any) -> None:
            if (job := current_async.get()) and len(args) <= 10:  # the eleventh would be `env`
                self._spawners.add(job)
                env = os.environ if kwargs.get("env") is None else kwargs["env"]
                kwargs["env"] = {**env, _VARIABLE: self._mark(job)}
            plain(process, *args, **kwargs)

        subprocess.Popen.__init__ = marked  # type: ignore[method-assign,assignment]

    def _mark(self, job: RunningJob) -> str:
        return f"{self._marker}.{job.id}"

    async def wait_until_ended(self, job: RunningJob, cut_short: bool) -> None:
        """A job that was cut short has not ended, and must not run again, until they all have."""
        if not cut_short:
            return
        clock = asyncio.get_running_loop().time
        patience = clock() + job._rules.grace / 2
        trees, asked = [tree.Tree(marker=self._mark(job), variable=_VARIABLE)], False
        while True:
            calls = bool(self._calls.get(job))  # read first: a thread may start a process and end
            found = tree.members(trees)[0] if job in self._spawners else None
            if not (found or calls):
                return
            if found and clock() > patience:
                tree.kill(trees)
            elif found and not asked:
                asked = True
                tree.ask_to_end(found)
            await asyncio.sleep(0.02)
