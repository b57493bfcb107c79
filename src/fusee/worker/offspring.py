"""Tracks the threads and processes that async jobs start, which a cancel would leave running."""

import asyncio
import os
import sys
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fusee.system import tree
from fusee.worker.context import RunningJob, current_async

_VARIABLE = "FUSEE_ASYNC_JOB"
_SPAWNS = frozenset(("subprocess.Popen", "os.posix_spawn", "os.system"))


class Offspring(ThreadPoolExecutor):
    def __init__(self, loop: asyncio.AbstractEventLoop, marker: str) -> None:
        super().__init__(max_workers=64, thread_name_prefix="asyncio")
        self._marker = marker
        self._calls: dict[RunningJob, set[Future[Any]]] = defaultdict(set)
        self._spawners: set[RunningJob] = set()
        loop.set_default_executor(self)
        sys.addaudithook(self._mark_process)

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(function, *args, **kwargs)
        if job := current_async.get():
            self._calls[job].add(future)
            future.add_done_callback(self._calls[job].discard)
        return future

    def _mark_process(self, event: str, args: tuple[Any, ...]) -> None:
        """Jobs share this worker's session, so only a variable can say whose a process is."""
        if event in _SPAWNS and (job := current_async.get()):
            self._spawners.add(job)
            os.environ[_VARIABLE] = f"{self._marker}.{job.id}"

    async def settle(self, job: RunningJob, cut_short: bool) -> None:
        """A job that was cut short has not ended, and must not run again, until they all have."""
        calls = self._calls.pop(job, set())
        if cut_short and job in self._spawners:
            trees = [tree.Tree(marker=f"{self._marker}.{job.id}", variable=_VARIABLE)]
            tree.ask_to_end(tree.members(trees)[0])
            patience = asyncio.get_running_loop().time() + job._rules.grace / 2
            while tree.members(trees)[0]:
                if asyncio.get_running_loop().time() > patience:
                    tree.kill(trees)
                await asyncio.sleep(0.02)
        self._spawners.discard(job)
        if cut_short and calls:
            await asyncio.wait([asyncio.wrap_future(call) for call in list(calls)])
