"""What an attempt has started. runners/spawned_work.py fills these records in."""

import itertools
import sys
import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet, ref

from fusee.system.processes import identity
from fusee.system.processes.identity import Process

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

VARIABLE = "FUSEE_STARTED_BY"  # It has the marker of the `Processes` that a process belongs to.
_PRUNE_AT = 1000
_serials = itertools.count(1)


class SpawnedWork:
    """What one attempt has started, and on whose behalf."""

    def __init__(self, worker_marker: str) -> None:
        self.job_itself = Owner(self)
        self.worker_marker = worker_marker
        self.tasks: WeakKeyDictionary[asyncio.Task[Any], Owner] = WeakKeyDictionary()
        self.calls: dict[Future[Any], Owner] = {}
        self.processes: dict[Owner, Processes] = {}
        self.threads: WeakKeyDictionary[threading.Thread, Owner] = WeakKeyDictionary()
        # What a library starts may serve other jobs too, so a failure leaves it alone.
        self.library_threads = WeakSet[threading.Thread]()
        self.library_calls: set[Future[Any]] = set()

    @property
    def has_work_in_worker(self) -> bool:
        """Whether any task, call or thread of the attempt runs on, a library's included."""
        threads = [*self.threads.copy(), *self.library_threads.copy()]
        return (
            bool(self.calls or self.library_calls)
            or any(thread.is_alive() for thread in threads)
            or not all(task.done() for task in self.tasks)
        )


class Owner:
    """The job itself, or a task that a library began during the job for purposes of its own."""

    def __init__(self, work: SpawnedWork) -> None:
        self.work = work
        self.library_task: ref[asyncio.Task[Any]] | None = None

    @property
    def is_spared(self) -> bool:
        """A library's task may serve other jobs too, as the reader of a shared connection does."""
        task = self.library_task() if self.library_task else None
        return task is not None and not task.done()

    def add_call(self, future: "Future[Any]") -> None:
        calls = self.work.calls
        calls[future] = self
        future.add_done_callback(lambda done: calls.pop(done, None))

    def processes(self) -> "Processes":
        marker = f"{self.work.worker_marker}.{next(_serials)}"
        return self.work.processes.setdefault(self, Processes(marker))


class Processes:
    """The processes of one owner. Jobs share the worker's session, so it cannot tell them apart."""

    def __init__(self, marker: str) -> None:
        self.marker = marker  # It is the value of the variable by which orphans are found.
        self.roots: list[Process] = []
        self.starts = 0
        self.first_pid = 0  # It stays 0 if that process's PID is not known.
        self.first_started = identity.process_clock()
        self._prune_at = _PRUNE_AT

    def adopt(self, process: Process) -> None:
        """Adds one that was found later, and has no marker."""
        self.roots.append(process)
        self.first_pid = 0
        self.starts += 1

    def add(self, pid: int | None) -> None:
        if pid and (process := identity.find(pid)):
            self.roots.append(process)
        if pid and not self.starts:
            self.first_pid = pid
        elif pid and pid < self.first_pid:  # Two threads have raced, or the PIDs have run out.
            self.first_pid = 0
        self.starts += 1
        if len(self.roots) > self._prune_at:
            count = len(self.roots)  # Other threads may append meanwhile.
            self._prune_at = sys.maxsize
            self.roots[:count] = identity.still_alive(self.roots[:count])
            self._prune_at = _PRUNE_AT + 2 * len(self.roots)
