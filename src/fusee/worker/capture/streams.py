"""Standard output and error, which write both to the running job's output and to the node's log."""

import contextlib
import io
import os
import sys
from typing import Any, TextIO

from fusee.model.nodes import log_lines
from fusee.system.ipc.echo import Echo
from fusee.system.processes import background
from fusee.worker.context import RunningJob, running

_tees: list["Tee"] = []  # These stand in for the standard output and error of this process.


def fields_of(job: RunningJob | None) -> log_lines.Fields:
    return {"job": job.id, "task": job.task, "attempt": job.attempt} if job else {}


class Tee(io.RawIOBase):
    def __init__(self, stream: TextIO, mark: str) -> None:
        self.mark = mark  # It is empty unless the node's log is JSON.
        self.standard = stream
        self.destination = Echo(stream)
        self._line_of: RunningJob | None = None  # This job has begun a line and not ended it.

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stays open for the worker's next job."""

    def fileno(self) -> int:
        return self.standard.fileno()

    def write(self, data: Any) -> int:
        data = bytes(data)
        size, job = len(data), running()
        if job is not None:
            if job._secrets:
                data = job._hide_in_stream(data)
            job._print(data)
        self.echo_printed(data, job)
        return size

    def echo_printed(self, data: bytes, job: RunningJob | None) -> None:
        text = data.decode(errors="replace")
        if self.mark and job and text:
            text = self._marked(job, text)
        self.destination.write(text, is_limited=job is not None)

    def _marked(self, job: RunningJob, text: str) -> str:
        head = log_lines.head(self.mark, fields_of(job))
        start = "" if self._line_of is job else head
        self._line_of = None if text.endswith("\n") else job
        return start + text[:-1].replace("\n", f"\n{head}") + text[-1]

    def echo(self, text: str, job: RunningJob | None) -> None:
        """Writes to the real stream alone."""
        self.destination.write(text, is_limited=job is not None)

    def flush(self) -> None:
        job = running()
        if job is not None and job._partial_line:
            job._print(b"", flush=True)
        with contextlib.suppress(OSError, ValueError):
            self.destination.stream.flush()


class Stream(io.TextIOWrapper):
    def __init__(self, stream: TextIO, mark: str = "") -> None:
        self.tee = Tee(stream, mark)
        super().__init__(self.tee, "utf-8", "backslashreplace", "\n", write_through=True)  # type: ignore[arg-type]


def capture_streams() -> None:
    """Call it before the app's import, whose log handlers hold on to the streams that they find."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False, errors="backslashreplace")
    mark = os.environ.pop(log_lines.MARK_VARIABLE, "")
    sys.stdout = stdout = Stream(sys.stdout, mark)
    sys.stderr = stderr = Stream(sys.stderr, mark)
    _tees[:] = stdout.tee, stderr.tee


def capture_descriptors(pipe: int) -> None:
    """Sends descriptors 1 and 2 into the pipe. Python's streams still echo to where they led."""
    for tee in _tees:
        copy = os.dup(tee.fileno())
        tee.destination = Echo(open(copy, "w", 1, tee.standard.encoding, "backslashreplace"))  # noqa: SIM115
    background.send_output_to(pipe)
    background.unbuffer_c_output()
    os.close(pipe)


def print_to_descriptors() -> None:
    """For a process that a job has forked, which cannot report what it prints."""
    for tee in _tees:
        tee.destination, tee.mark = Echo(tee.standard), ""


def echo_printed(data: bytes, job: RunningJob) -> None:
    _tees[0].echo_printed(data, job)
