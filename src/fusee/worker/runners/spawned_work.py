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
_ENV_POSITION = 10  # `env` has this index among the positional parameters of `Popen`.


class SpawnedWork(ThreadPoolExecutor):
    """It is the loop's default executor, and so sees every call of `asyncio.to_thread`."""

    def __init__(self, loop: asyncio.AbstractEventLoop, marker: str) -> None:
        super().__init__(max_workers=64, thread_name_prefix="asyncio")
        self._marker = marker
        # These are weak, since a task that a job left behind may go on starting things.
        self._thread_calls = WeakKeyDictionary[RunningJob, set[Future[Any]]]()
        self._jobs_with_processes = WeakSet[RunningJob]()
        loop.set_default_executor(self)
        self._mark_processes()

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(function, *args, **kwargs)
        if job := current_async.get():
            calls = self._thread_calls.setdefault(job, set())
            calls.add(future)
            future.add_done_callback(calls.discard)
        return future

    def _mark_processes(self) -> None:
        """Jobs share this worker's session, so only a variable can say whose a process is.

        It cannot go in os.environ, from where a neighbour would copy it to its own processes.
        """
        original_init = subprocess.Popen.__init__

        @functools.wraps(original_init)
        def init_with_marker(process: Any, /, *args: Any, **kwargs: Any) -> None:
            job = current_async.get()
            if job and len(args) <= _ENV_POSITION:
                self._jobs_with_processes.add(job)
                env = os.environ if kwargs.get("env") is None else kwargs["env"]
                kwargs["env"] = {**env, _VARIABLE: self._marker_of(job)}
            original_init(process, *args, **kwargs)

        subprocess.Popen.__init__ = init_with_marker  # type: ignore[method-assign,assignment]

    def _marker_of(self, job: RunningJob) -> str:
        return f"{self._marker}.{job.id}"

    async def wait_until_ended(self, job: RunningJob, *, cut_short: bool) -> None:
        """A job that was cut short must not run again until its threads and processes are gone."""
        if not cut_short:
            return
        clock = asyncio.get_running_loop().time
        kill_at = clock() + job._rules.grace / 2
        trees = [tree.Tree(marker=self._marker_of(job), variable=_VARIABLE)]
        term_sent = False
        while True:
            # The threads are checked first, since one may start a process and then end.
            has_threads = bool(self._thread_calls.get(job))
            processes = tree.members(trees)[0] if job in self._jobs_with_processes else []
            if not processes and not has_threads:
                return
            if processes and clock() > kill_at:
                tree.kill(trees)
            elif processes and not term_sent:
                term_sent = True
                tree.ask_to_end(processes)
            await asyncio.sleep(0.02)
