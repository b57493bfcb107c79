"""Named pipes. A socket will not do: what its dead writer had sent may be thrown away."""

import _winapi
import contextlib
import os
import select
import sys
import threading
import time
from collections.abc import Callable

from fusee.system.windows import events, kernel

assert sys.platform == "win32"

_SIZE = 1 << 16
_PIECE = 4096  # a pipe that does not wait takes all of a write or none of it
_NO_WAIT, _LOCAL_ONLY = 1, 8


class PipeReader:
    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._bell: events.Bell | None = None
        self._was_read = threading.Event()
        self.ended = False

    def fileno(self) -> int:
        """A socket that is readable when the pipe is."""
        if self._bell is None:
            self._bell = events.Bell()
            watched = kernel.duplicate(self._handle), self._bell
            threading.Thread(target=self._watch, args=watched, daemon=True).start()
        return self._bell.fileno()

    def _watch(self, handle: int, bell: events.Bell) -> None:
        with kernel.closing(handle):
            while not self.ended:
                with contextlib.suppress(OSError):  # reading nothing waits for data, and takes none
                    _winapi.ReadFile(handle, 0, overlapped=True)[0].GetOverlappedResult(True)
                self._was_read.clear()
                bell.ring()
                if not self.ended:
                    self._was_read.wait()

    def read(self) -> bytes:
        if self._bell:
            self._bell.clear()
        try:
            if not (size := _winapi.PeekNamedPipe(self._handle)[0]):
                return b""
            reading = _winapi.ReadFile(self._handle, int(size), overlapped=True)[0]
            reading.GetOverlappedResult(True)
            return reading.getbuffer() or b""
        except BrokenPipeError:
            self.ended = True
            return b""
        finally:
            self._was_read.set()

    def close(self) -> None:
        self.ended = True
        self._was_read.set()
        kernel.close(self._handle)
        if self._bell:
            self._bell.close()

    abandon = close  # a write to a broken pipe only fails here, and ends no process


class PipeWriter:
    def __init__(self, handle: int, on_full: Callable[[], None]) -> None:
        os.set_handle_inheritable(handle, False)
        _winapi.SetNamedPipeHandleState(handle, _NO_WAIT, None, None)
        self._handle = handle
        self._on_full = on_full

    def write(self, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            if not (taken := _winapi.WriteFile(self._handle, data[sent : sent + _PIECE])[0]):
                self._on_full()
                time.sleep(0.001)
            sent += taken

    def close(self) -> None:
        kernel.close(self._handle)


def pipe() -> tuple[PipeReader, int]:
    name = rf"\\.\pipe\fusee-{os.urandom(16).hex()}"
    mode = _winapi.PIPE_ACCESS_INBOUND | _winapi.FILE_FLAG_OVERLAPPED
    mode |= _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
    reader = _winapi.CreateNamedPipe(name, mode, _LOCAL_ONLY, 1, 0, _SIZE, 0, 0)
    try:
        access = _winapi.GENERIC_WRITE | 0x80  # runtimes ask for their output's attributes
        writer = _winapi.CreateFile(name, access, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    except OSError:
        kernel.close(reader)
        raise
    return PipeReader(reader), writer


def wait_for(fd: int, timeout: float | None, write: bool = False) -> bool:
    readers, writers = ([], [fd]) if write else ([fd], [])
    return any(select.select(readers, writers, [fd], timeout and max(0.0, timeout)))
