"""Keeps what a job prints and logs as its attempt's output."""

import contextlib
import io
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any, TextIO

from fusee.worker.context import running

# What jobs print also reaches the node's own streams, up to this many bytes a second.
_ECHO_LIMIT = 1 << 20


class _Tee(io.RawIOBase):
    """Writes both to the running job's output and to the real stream."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._second = 0
        self._echo_left = _ECHO_LIMIT

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stays open for the worker's next job."""

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Any) -> int:
        data = bytes(data)
        size = len(data)
        job = running()
        if job is not None:
            if job._secrets:
                data = job._hide_in_stream(data)
            job._print(data)
            second = int(time.monotonic())
            if second != self._second:
                self._second = second
                self._echo_left = _ECHO_LIMIT
            self._echo_left -= len(data)
        if job is None or self._echo_left >= 0:
            try:  # noqa: SIM105  (`suppress` would double the cost of a print)
                self._stream.write(data.decode(errors="replace"))
            except OSError:  # A node whose log is gone still runs its jobs.
                pass
        return size

    def flush(self) -> None:
        job = running()
        if job is not None and job._partial_line:
            job._print(b"", flush=True)
        with contextlib.suppress(OSError, ValueError):
            self._stream.flush()


class _Stream(io.TextIOWrapper):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(_Tee(stream), "utf-8", "backslashreplace", "\n", write_through=True)  # type: ignore[arg-type]


class _LogCopy(logging.Handler):
    """Copies the records that no handler already sends through our streams."""

    def emit(self, record: logging.LogRecord) -> None:
        others = self._other_handlers(record)
        for handler in others:
            is_captured = isinstance(getattr(handler, "stream", None), _Stream)
            if is_captured and record.levelno >= handler.level:
                return
        try:
            if not others:
                # Python prints a record that has no handler at all, but this one now prevents that.
                print(self.format(record), file=sys.stderr)
            elif job := running():
                job.log(self.format(record))
        except Exception:
            self.handleError(record)

    def _other_handlers(self, record: logging.LogRecord) -> list[logging.Handler]:
        others = []
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            for handler in logger.handlers:
                if handler is not self and type(handler) is not logging.NullHandler:
                    others.append(handler)
            logger = logger.parent
        return others


def capture_streams() -> None:
    """Call it before the app's import, whose log handlers hold on to the streams that they find."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False, errors="backslashreplace")
    sys.stdout = _Stream(sys.stdout)
    sys.stderr = _Stream(sys.stderr)


def capture_logging() -> logging.Handler:
    """Call it after the import, since `basicConfig` does nothing once the root has a handler."""
    root = logging.getLogger()
    handler = _LogCopy()
    handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
    root.addHandler(handler)
    return handler


@contextlib.contextmanager
def captured() -> Iterator[None]:
    """Captures streams and logging for a while, for jobs that run in their caller's process."""
    root = logging.getLogger()
    level = root.level
    handler = capture_logging()
    try:
        with (
            contextlib.redirect_stdout(_Stream(sys.stdout)),
            contextlib.redirect_stderr(_Stream(sys.stderr)),
        ):
            yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
