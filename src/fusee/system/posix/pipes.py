"""Non-blocking pipes."""

import contextlib
import os
import select
import sys
from collections.abc import Callable

assert sys.platform != "win32"


class PipeReader:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self.ended = False

    def fileno(self) -> int:
        return self._fd

    def read(self) -> bytes:
        """All that the pipe holds now, in one call."""
        try:
            data = os.read(self._fd, 1 << 16)
        except BlockingIOError:
            return b""
        self.ended = not data
        return data

    def close(self) -> None:
        os.close(self._fd)


class PipeWriter:
    def __init__(self, handle: int, on_full: Callable[[], None]) -> None:
        """`on_full` calls the reader, who does not watch the pipe."""
        os.set_inheritable(handle, False)
        os.set_blocking(handle, False)
        self._fd = handle
        self._on_full = on_full

    def write(self, data: bytes) -> None:
        try:
            sent = os.write(self._fd, data)
        except BlockingIOError:
            sent = 0
        while sent < len(data):
            self._on_full()
            wait_for(self._fd, None, write=True)
            with contextlib.suppress(BlockingIOError):
                sent += os.write(self._fd, memoryview(data)[sent:])

    def close(self) -> None:
        os.close(self._fd)


def pipe() -> tuple[PipeReader, int]:
    """The reading end, and the handle to pass to the writing process."""
    reader, writer = os.pipe()
    if sys.platform == "linux":
        import fcntl

        # Where pages are larger, so is a pipe by default, and one read would not empty it.
        with contextlib.suppress(OSError):
            fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 1 << 16)
    return PipeReader(reader), writer


def wait_for(fd: int, timeout: float | None, write: bool = False) -> bool:
    """Whether the descriptor became ready, or broke, in time."""
    poll = select.poll()
    poll.register(fd, select.POLLOUT if write else select.POLLIN)
    return bool(poll.poll(None if timeout is None else max(0.0, timeout) * 1000))
