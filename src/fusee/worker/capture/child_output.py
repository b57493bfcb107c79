"""Keeps what the subprocesses of async and threaded jobs print.

Those jobs share their worker's descriptors 1 and 2, so each process gets a pipe of its own instead.
One thread reads them all, since a job may block the event loop while it waits for its process.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterator
from functools import cache, partial

from fusee.system.ipc import pipes
from fusee.system.ipc.pipes import PipeReader
from fusee.system.ipc.poller import Poller
from fusee.system.processes import threads
from fusee.worker.capture import streams
from fusee.worker.context import RunningJob, current_async, own_slot

_IDLE_WAIT = 3600.0


class _Reader:
    def __init__(self) -> None:
        self._poller = Poller()
        self._lock = threading.RLock()  # It keeps a pipe's data in order, and guards its closing.
        self._new = deque[tuple[RunningJob, PipeReader]]()
        self._open: dict[RunningJob, list[PipeReader]] = {}
        threads.start_without_signals(self._serve, "fusee-output")

    def add(self, job: RunningJob, pipe: PipeReader) -> None:
        with self._lock:
            # The thread reads pipes in no order, so what earlier processes printed is taken now.
            self._catch_up(job)
            self._open.setdefault(job, []).append(pipe)
        job._read_child_output = partial(self._catch_up, job)
        self._new.append((job, pipe))
        self._poller.wake()

    def _serve(self) -> None:
        while True:
            self._poller.wait(_IDLE_WAIT)
            while self._new:
                job, pipe = self._new.popleft()
                self._poller.watch(pipe, partial(self._on_readable, job, pipe))

    def _on_readable(self, job: RunningJob, pipe: PipeReader) -> None:
        with self._lock:
            _copy(job, pipe)
            if pipe.ended:
                self._poller.forget(pipe)
                pipe.close()
                self._open[job].remove(pipe)
                if not self._open[job]:
                    del self._open[job]

    def _catch_up(self, job: RunningJob) -> None:
        with self._lock:
            for pipe in self._open.get(job, ()):
                _copy(job, pipe)

    def close(self) -> None:
        self._lock.acquire()  # For good, so that the thread reads no more.
        for of_job in self._open.values():
            for pipe in of_job:
                pipe.abandon()


def _copy(job: RunningJob, pipe: PipeReader) -> None:
    if not pipe.ended and (data := pipe.read()):
        if job._secrets:
            data = job._hide_in_stream(data)
        if not job._has_ended:
            job._report_output(data)
        streams.echo_printed(data, job)


_reader = cache(_Reader)
_reader_lock = threading.Lock()


@contextlib.contextmanager
def pipe_for_process() -> Iterator[int | None]:
    """The descriptor that a new process is to print to, or None if it may use the worker's."""
    job = current_async.get()
    if job is None or own_slot(job) is None:
        yield None
        return
    with _reader_lock:
        reader = _reader()
    pipe, handle = pipes.pipe()
    descriptor = pipes.descriptor_of(handle)
    try:
        reader.add(job, pipe)
        yield descriptor
    finally:
        os.close(descriptor)


def close() -> None:
    """Call it as the worker exits. A daemon that a job has left must not get SIGPIPE."""
    if _reader.cache_info().currsize:
        _reader().close()
