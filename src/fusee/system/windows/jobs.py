"""Job Objects: the kernel's own record of everything that a process has started."""

import ctypes
import sys
from ctypes import wintypes

from fusee.system.windows import kernel

assert sys.platform == "win32"

_KILL_ON_CLOSE = 0x2000
_PID_LIST = 3
_EXTENDED_LIMITS = 9
_MAX_PIDS = 16384
_create = kernel.checked("CreateJobObjectW", returns=ctypes.c_void_p)
_set = kernel.checked("SetInformationJobObject")
_query = kernel.function("QueryInformationJobObject")
_assign = kernel.checked("AssignProcessToJobObject")
_terminate = kernel.function("TerminateJobObject")

by_root: "dict[int, Job]" = {}  # This process holds these jobs, each by its root's PID.


class _ProcessIdList(ctypes.Structure):
    _fields_ = (
        ("assigned", wintypes.DWORD),
        ("listed", wintypes.DWORD),
        ("pids", ctypes.c_size_t * _MAX_PIDS),
    )


class Job:
    """Its members die with this process. None may leave, or a venv's launcher would free all."""

    def __init__(self) -> None:
        self.handle: int = _create(None, None)
        self._limit(_KILL_ON_CLOSE)
        self._root_pid: int | None = None
        self._root_handle = 0

    def enclose(self, pid: int, process: int) -> None:
        _assign(self.handle, process)
        self._root_pid = pid
        # For as long as this handle is open, no other process is given that PID.
        self._root_handle = kernel.duplicate(process)
        by_root[pid] = self

    def pids(self) -> list[int]:
        found = _ProcessIdList()
        _query(self.handle, _PID_LIST, ctypes.byref(found), ctypes.sizeof(found), None)
        return list(found.pids[: found.listed])

    def kill(self, code: int) -> None:
        _terminate(self.handle, code)

    def release(self) -> None:
        """Lets go without killing what is left."""
        self._limit(0)
        kernel.close(self.handle)
        if self._root_pid is not None:
            del by_root[self._root_pid]
            kernel.close(self._root_handle)

    def _limit(self, flags: int) -> None:
        # This fills a JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose flags follow two 64-bit times.
        size = 144 if ctypes.sizeof(ctypes.c_void_p) == 8 else 112
        limits = (wintypes.DWORD * (size // 4))(0, 0, 0, 0, flags)
        _set(self.handle, _EXTENDED_LIMITS, limits, size)
