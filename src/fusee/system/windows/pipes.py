"""Named pipes. A socket will not do: what its dead writer had sent may be thrown away."""

import _winapi
import contextlib
import msvcrt
import os
import select
import sys
import threading
import time
from collections.abc import Callable

from fusee.system.windows import events, kernel

assert sys.platform == "win32"

_SIZE = 1 << 16
_PIECE = 4096  # A pipe that does not wait takes all of a write or none of it.
_NO_WAIT = 1
_LOCAL_ONLY = 8
_FILE_READ_ATTRIBUTES = 0x80


def _read(handle: int, size: int) -> bytes:
    operation, _ = _winapi.ReadFile(handle, size, overlapped=True)
    operation.GetOverlappedResult(True)
    return operation.getbuffer() or b""


class PipeReader:
    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._wakeup: events.WakeupSocket | None = None
        self._was_read = threading.Event()
        self.ended = False

    def fileno(self) -> int:
        """A socket that is readable when the pipe is."""
        if self._wakeup is None:
            self._wakeup = events.WakeupSocket()
            watched = kernel.duplicate(self._handle), self._wakeup
            threading.Thread(target=self._watch, args=watched, daemon=True).start()
        return self._wakeup.fileno()

    def _watch(self, handle: int, wakeup: events.WakeupSocket) -> None:
        with kernel.closing(handle):
            while not self.ended:
                # A read of zero bytes waits until there is data, and takes none of it.
                with contextlib.suppress(OSError):
                    _read(handle, 0)
                self._was_read.clear()
                wakeup.wake()
                if not self.ended:
                    self._was_read.wait()

    def duplicate(self) -> int:
        return kernel.duplicate(self._handle)

    def read(self) -> bytes:
        if self._wakeup:
            self._wakeup.clear()
        try:
            available = int(_winapi.PeekNamedPipe(self._handle)[0])
            return _read(self._handle, available) if available else b""
        except BrokenPipeError:
            self.ended = True
            return b""
        finally:
            self._was_read.set()

    def close(self) -> None:
        self.ended = True
        self._was_read.set()
        kernel.close(self._handle)
        if self._wakeup:
            self._wakeup.close()

    abandon = close  # Here a write to a broken pipe only fails, and ends no process.


class PipeWriter:
    def __init__(self, handle: int, on_full: Callable[[], None]) -> None:
        os.set_handle_inheritable(handle, False)
        _winapi.SetNamedPipeHandleState(handle, _NO_WAIT, None, None)
        self._handle = handle
        self._on_full = on_full

    def write(self, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            taken, _ = _winapi.WriteFile(self._handle, data[sent : sent + _PIECE])
            if not taken:
                self._on_full()
                time.sleep(0.001)
            sent += taken

    def close(self) -> None:
        kernel.close(self._handle)


class InputPipe:
    def __init__(self) -> None:
        self._reading, writer = _winapi.CreatePipe(None, _SIZE)
        _winapi.SetNamedPipeHandleState(writer, _NO_WAIT, None, None)
        self._writer: int | None = writer
        self.reader = msvcrt.open_osfhandle(self._reading, os.O_RDONLY | os.O_NOINHERIT)

    def write(self, data: bytes) -> int:
        sent = 0
        while self._writer is not None and sent < len(data):
            taken, _ = _winapi.WriteFile(self._writer, data[sent : sent + _PIECE])
            if not taken:
                break
            sent += taken
        return sent

    def unread(self, *, is_reader_dead: bool = False) -> int:
        """It is 0 while the child lives, since a look would queue behind the child's own read."""
        with contextlib.suppress(BrokenPipeError):
            return int(_winapi.PeekNamedPipe(self._reading)[0]) if is_reader_dead else 0
        return 0

    def close(self) -> None:
        if self._writer is not None:
            kernel.close(self._writer)
            self._writer = None

    def release(self) -> None:
        self.close()
        os.close(self.reader)


def pipe() -> tuple[PipeReader, int]:
    name = rf"\\.\pipe\fusee-{os.urandom(16).hex()}"
    mode = _winapi.PIPE_ACCESS_INBOUND | _winapi.FILE_FLAG_OVERLAPPED
    mode |= _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
    reader = _winapi.CreateNamedPipe(name, mode, _LOCAL_ONLY, 1, 0, _SIZE, 0, 0)
    try:
        # The runtimes of some languages ask for the attributes of their standard output.
        access = _winapi.GENERIC_WRITE | _FILE_READ_ATTRIBUTES
        writer = _winapi.CreateFile(name, access, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    except OSError:
        kernel.close(reader)
        raise
    return PipeReader(reader), writer


def descriptor_of(handle: int) -> int:
    os.set_handle_inheritable(handle, False)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def peeker(handle: int) -> Callable[[], object]:
    os.set_handle_inheritable(handle, False)

    def has_data() -> bool:
        try:
            return bool(_winapi.PeekNamedPipe(handle)[0])
        except BrokenPipeError:
            return False

    return has_data


def wait_for(fd: int, timeout: float | None, write: bool = False) -> bool:
    readers, writers = ([], [fd]) if write else ([fd], [])
    if timeout is not None:
        timeout = max(0.0, timeout)
    return any(select.select(readers, writers, [fd], timeout))
