"""Standard output and error, which write both to the running job's output and to the node's log."""

import contextlib
import io
import os
import sys
import time
from typing import Any, TextIO

from fusee.model.nodes import log_lines
from fusee.worker.context import RunningJob, running

# What jobs print also reaches the node's own streams, up to this many bytes a second.
_ECHO_LIMIT = 1 << 20


def fields_of(job: RunningJob | None) -> log_lines.Fields:
    return {"job": job.id, "task": job.task, "attempt": job.attempt} if job else {}


class Tee(io.RawIOBase):
    def __init__(self, stream: TextIO, mark: str) -> None:
        self.mark = mark  # It is empty unless the node's log is JSON.
        self._stream = stream
        self._second = 0
        self._echo_left = _ECHO_LIMIT
        self._line_of: RunningJob | None = None  # This job has begun a line and not ended it.

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stays open for the worker's next job."""

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Any) -> int:
        data = bytes(data)
        size, job = len(data), running()
        if job is not None and job._secrets:
            data = job._hide_in_stream(data)
        text = data.decode(errors="replace")
        if job is not None:
            job._print(data)
            if self.mark and text:
                text = self._marked(job, text)
        self.echo(text, job)
        return size

    def _marked(self, job: RunningJob, text: str) -> str:
        head = log_lines.head(self.mark, fields_of(job))
        start = "" if self._line_of is job else head
        self._line_of = None if text.endswith("\n") else job
        return start + text[:-1].replace("\n", f"\n{head}") + text[-1]

    def echo(self, text: str, job: RunningJob | None) -> None:
        """Writes to the real stream alone."""
        if job is not None:
            second = int(time.monotonic())
            if second != self._second:
                self._second = second
                self._echo_left = _ECHO_LIMIT
            self._echo_left -= len(text)
        if job is None or self._echo_left >= 0:
            try:  # noqa: SIM105  (`suppress` would double the cost of a print)
                self._stream.write(text)
            except OSError:  # A node whose log is gone still runs its jobs.
                pass

    def flush(self) -> None:
        job = running()
        if job is not None and job._partial_line:
            job._print(b"", flush=True)
        with contextlib.suppress(OSError, ValueError):
            self._stream.flush()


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
    sys.stdout = Stream(sys.stdout, mark)
    sys.stderr = Stream(sys.stderr, mark)
