"""Keeps what a job prints and logs as its attempt's output."""

import contextlib
import io
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any, TextIO

from fusee.worker.context import running

_ECHO = 1 << 20  # bytes a second that also reach the node's own streams


class _Tee(io.RawIOBase):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._second = 0
        self._room = _ECHO

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stays open for the worker's next job."""

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Any) -> int:
        data, job = bytes(data), running()
        if job is not None:
            job._print(data)
            if (second := int(time.monotonic())) != self._second:
                self._second, self._room = second, _ECHO
            self._room -= len(data)
        if job is None or self._room >= 0:
            try:  # noqa: SIM105  (`suppress` would double the cost of a print)
                self._stream.write(data.decode(errors="replace"))
            except OSError:  # a node whose log is gone still runs its jobs
                pass
        return len(data)

    def flush(self) -> None:
        if (job := running()) is not None and job._line:
            job._print(b"", flush=True)
        with contextlib.suppress(OSError, ValueError):
            self._stream.flush()


class _Stream(io.TextIOWrapper):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(_Tee(stream), "utf-8", "backslashreplace", "\n", write_through=True)  # type: ignore[arg-type]


class _LogCopy(logging.Handler):
    """Copies the records that no handler already sends through our streams."""

    def emit(self, record: logging.LogRecord) -> None:
        logger: logging.Logger | None = logging.getLogger(record.name)
        others = []
        while logger:
            others += [
                h for h in logger.handlers if h is not self and type(h) is not logging.NullHandler
            ]
            logger = logger.parent
        streams = [h for h in others if isinstance(getattr(h, "stream", None), _Stream)]
        if any(record.levelno >= handler.level for handler in streams):
            return
        try:
            if not others:  # we have put Python's handler of last resort out of work
                print(self.format(record), file=sys.stderr)
            elif job := running():
                job.log(self.format(record))
        except Exception:
            self.handleError(record)


def capture_streams() -> None:
    """Call it before the app's import, whose log handlers hold on to the streams that they find."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False, errors="backslashreplace")
    sys.stdout, sys.stderr = _Stream(sys.stdout), _Stream(sys.stderr)


def capture_logging() -> logging.Handler:
    """Call it after the import, since `basicConfig` does nothing once the root has a handler."""
    root, handler = logging.getLogger(), _LogCopy()
    handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
    root.addHandler(handler)
    return handler


@contextlib.contextmanager
def captured() -> Iterator[None]:
    """The same for a while, in a process that is not ours."""
    root = logging.getLogger()
    level, handler = root.level, capture_logging()
    try:
        with (
            contextlib.redirect_stdout(_Stream(sys.stdout)),
            contextlib.redirect_stderr(_Stream(sys.stderr)),
        ):
            yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
