"""The threads that run the jobs of `threaded=True`. Each runs one at a time, and is used again."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context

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
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.has_returned = False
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

    def run(self, call_job: CallJob) -> None:
        with contextlib.suppress(Terminated):
            try:
                if self._enter():
                    self.outcome = self.context.run(call_job, self.job)
            finally:
                self._leave()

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
            call = self._returned.popleft()
            call.has_returned = True
            if not call.done.cancelled():
                call.done.set_result(None)
