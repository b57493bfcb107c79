"""The threads that run the jobs of `threaded=True`. Each runs one at a time, and is used again."""

import asyncio
import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context

from fusee.locks.local.files import open_file
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.jobs.raises import Terminated
from fusee.worker.context import RunningJob
from fusee.worker.link import NodeLink

CallJob = Callable[[RunningJob], Outcome]

_IDLE_SECONDS = 10.0  # Then a thread exits, and gives back its memory and its connections.

before_exit: list[Callable[[], None]] = []  # Each thread calls these, to close what it has opened.


class ThreadCall:
    """One job's function, called on a thread."""

    def __init__(self, job: RunningJob, context: Context, link: NodeLink) -> None:
        self.job = job
        self.context = context
        self.outcome = Outcome(kinds.INTERRUPTED)
        self.returned = asyncio.Event()
        self._link = link
        self._lock = threading.Lock()  # It keeps the exception away from the thread's next job.
        self._thread = 0
        self._is_interrupted = False

    def interrupt(self) -> None:
        """Raises `Terminated` in the function, as soon as that next runs a line of Python."""
        with self._lock:
            if self._thread and not self._is_interrupted:
                self._link.interrupt_thread(self._thread)
            self._is_interrupted = True

    async def wait(self) -> None:
        """After an interrupt it returns at once, since the thread may be waiting for a process."""
        while not (self.returned.is_set() or self._is_interrupted):
            with contextlib.suppress(asyncio.CancelledError):  # A neighbour may cancel every task.
                await self.returned.wait()

    def run(self, call_job: CallJob) -> None:
        with contextlib.suppress(Terminated):
            try:
                if self._enter():
                    self.outcome = self.context.run(call_job, self.job)
            finally:
                self._leave()
        if self._is_interrupted:
            _release_logging_locks()
            for lock_file in open_file.of_this_thread():  # as the death of a process would
                lock_file.close()

    def _enter(self) -> bool:
        with self._lock:
            self._thread = threading.get_ident()
            return not self._is_interrupted

    def _leave(self) -> None:
        with self._lock:
            self._thread = 0
        _take_pending_exception()


def _take_pending_exception() -> None:
    """Python raises an exception that another thread has sent at the start of any function."""


def _release_logging_locks() -> None:
    """A thread that waits for a handler's lock gets its exception just as it has acquired that.

    Before Python 3.13 the lock then stays held, and every other job that logs would hang.
    """
    handlers = [reference() for reference in vars(logging)["_handlerList"].copy()]
    for lock in (vars(logging)["_lock"], *(handler.lock for handler in handlers if handler)):
        while getattr(lock, "_is_owned", bool)():
            lock.release()


class _Thread:
    def __init__(self, call: ThreadCall) -> None:
        self.call: ThreadCall | None = call
        self.has_work = threading.Lock()  # It is released to hand the thread its next call.
        self.has_work.acquire()


class JobThreads:
    def __init__(self, call_job: CallJob, loop: asyncio.AbstractEventLoop) -> None:
        self._call_job = call_job
        self._loop = loop
        self._idle: list[_Thread] = []  # The last is used first, so that spare ones can exit.
        self._idle_lock = threading.Lock()
        self._returned = deque[ThreadCall]()
        self._is_loop_woken = False

    def start(self, call: ThreadCall) -> None:
        """Raises RuntimeError if the system allows no further thread."""
        with self._idle_lock:
            thread = self._idle.pop() if self._idle else None
        if thread:
            thread.call = call
            thread.has_work.release()
        else:
            threading.Thread(None, self._serve, "fusee-job", [_Thread(call)]).start()

    def _serve(self, thread: _Thread) -> None:
        while thread.call:
            self._run(thread, thread.call)
            self._wait_for_work(thread)
        for hook in before_exit:
            hook()

    def _run(self, thread: _Thread, call: ThreadCall) -> None:
        call.run(self._call_job)
        thread.call = None
        with self._idle_lock:
            self._idle.append(thread)
        self._returned.append(call)
        if not self._is_loop_woken:  # One wake-up serves all the calls that return meanwhile.
            self._is_loop_woken = True
            self._loop.call_soon_threadsafe(self._collect, context=Context())

    def _wait_for_work(self, thread: _Thread) -> None:
        if thread.has_work.acquire(timeout=_IDLE_SECONDS):
            return
        with self._idle_lock:
            if thread in self._idle:
                self._idle.remove(thread)
                return
        thread.has_work.acquire()  # It was chosen just as its time ran out.

    def _collect(self) -> None:
        self._is_loop_woken = False
        while self._returned:
            self._returned.popleft().returned.set()
