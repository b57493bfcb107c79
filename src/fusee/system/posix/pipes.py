"""Non-blocking pipes."""

import contextlib
import fcntl
import os
import select
import sys
import termios
from collections.abc import Callable
from functools import partial

assert sys.platform != "win32"

_USUAL_SIZE = 1 << 16
_LARGEST_SIZE = 1 << 19


class PipeReader:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self.ended = False
        self._size = _USUAL_SIZE
        # Where pages are larger a pipe is larger too, and one read would not empty it.
        self._resize(_USUAL_SIZE)

    def _resize(self, size: int) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                self._size = fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, size)

    def fileno(self) -> int:
        return self._fd

    def duplicate(self) -> int:
        """A handle for `peeker`, to pass to another process."""
        return os.dup(self._fd)

    def read(self) -> bytes:
        """All that the pipe holds now, in one call."""
        try:
            data = os.read(self._fd, self._size)
        except BlockingIOError:
            return b""
        self.ended = not data
        # A pipe grows only if its writer may have had to wait, since all the pipes of one user
        # share a budget.
        if len(data) > self._size // 2 and self._size < _LARGEST_SIZE:
            self._resize(self._size * 2)
        return data

    def close(self) -> None:
        os.close(self._fd)

    def abandon(self) -> None:
        """Closes it. A process that still writes gets another reader, or SIGPIPE would end it."""
        if self.read():  # If there was data, only a second read can see the end.
            self.read()
        if not self.ended:
            import subprocess

            os.set_blocking(self._fd, True)
            with contextlib.suppress(OSError):
                subprocess.run(
                    ["/bin/sh", "-c", "exec 3<&0 >/dev/null 2>&1; cat <&3 &"],
                    stdin=self._fd,
                    cwd="/",
                    env={"PATH": os.defpath},
                    start_new_session=True,
                )
        self.close()


class PipeWriter:
    def __init__(self, handle: int, on_full: Callable[[], None]) -> None:
        """`on_full` must wake the reader, which does not watch the pipe."""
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


class InputPipe:
    """A child's standard input. Nothing here waits.

    Its reading end is kept open here too, to tell how much the child has left unread.
    """

    def __init__(self) -> None:
        self.reader, writer = os.pipe()
        os.set_blocking(writer, False)
        self._writer: int | None = writer
        self._count = bytearray(4)

    def write(self, data: bytes) -> int:
        """How many bytes it has taken."""
        try:
            return 0 if self._writer is None else os.write(self._writer, data)
        except BlockingIOError:
            return 0

    def unread(self, *, is_reader_dead: bool = False) -> int:
        fcntl.ioctl(self.reader, termios.FIONREAD, self._count)
        return int.from_bytes(self._count, sys.byteorder)

    def close(self) -> None:
        """The child will find the end of its input."""
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None

    def release(self) -> None:
        self.close()
        os.close(self.reader)


def pipe() -> tuple[PipeReader, int]:
    """The reading end, and the handle to pass to the writing process."""
    reader, writer = os.pipe()
    return PipeReader(reader), writer


def descriptor_of(handle: int) -> int:
    """Takes over a handle, which no child then inherits."""
    os.set_inheritable(handle, False)
    return handle


def peeker(handle: int) -> Callable[[], object]:
    """A quick call that says whether a pipe holds data. Two threads cannot make it at once."""
    os.set_inheritable(handle, False)
    poll = select.poll()
    poll.register(handle, select.POLLIN)
    return partial(poll.poll, 0)


def wait_for(fd: int, timeout: float | None, write: bool = False) -> bool:
    """Whether the descriptor became ready, or broke, in time."""
    poll = select.poll()
    poll.register(fd, select.POLLOUT if write else select.POLLIN)
    milliseconds = None if timeout is None else max(0.0, timeout) * 1000
    return bool(poll.poll(milliseconds))
