"""Job Objects: the kernel's own record of everything that a process has started."""

import ctypes
import sys
from ctypes import wintypes

from fusee.system.windows import kernel

assert sys.platform == "win32"

_KILL_ON_CLOSE = 0x2000
_PID_LIST, _EXTENDED_LIMITS = 3, 9
_MOST_PIDS = 16384
_create = kernel.checked("CreateJobObjectW", returns=ctypes.c_void_p)
_set = kernel.checked("SetInformationJobObject")
_query = kernel.function("QueryInformationJobObject")
_assign = kernel.checked("AssignProcessToJobObject")
_terminate = kernel.function("TerminateJobObject")

by_root: "dict[int, Job]" = {}  # those that this process holds


class Job:
    """Its members die with this process. None may leave, or a venv's launcher would free all."""

    def __init__(self) -> None:
        self.handle: int = _create(None, None)
        self._limit(_KILL_ON_CLOSE)
        self._root: tuple[int, int] | None = None

    def enclose(self, pid: int, process: int) -> None:
        _assign(self.handle, process)
        self._root = pid, kernel.duplicate(process)  # while it is open, nobody is given that PID
        by_root[pid] = self

    def pids(self) -> list[int]:
        counts = 8 // ctypes.sizeof(ctypes.c_size_t)  # two DWORDs come first
        found = (ctypes.c_size_t * (counts + _MOST_PIDS))()
        _query(self.handle, _PID_LIST, found, ctypes.sizeof(found), None)
        return found[counts : counts + (wintypes.DWORD * 2).from_buffer(found)[1]]

    def kill(self, code: int) -> None:
        _terminate(self.handle, code)

    def release(self) -> None:
        """Lets go without killing what is left."""
        self._limit(0)
        kernel.close(self.handle)
        if self._root:
            del by_root[self._root[0]]
            kernel.close(self._root[1])

    def _limit(self, flags: int) -> None:
        size = 144 if ctypes.sizeof(ctypes.c_void_p) == 8 else 112
        limits = (wintypes.DWORD * (size // 4))(0, 0, 0, 0, flags)
        _set(self.handle, _EXTENDED_LIMITS, limits, size)
