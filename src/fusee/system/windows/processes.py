"""Windows' process table."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

import psutil

from fusee.system.common import psutil_table
from fusee.system.common.process import Process
from fusee.system.windows import kernel

assert sys.platform == "win32"

all_pids, variable = psutil_table.all_pids, psutil_table.variable
process_clock, pid_space = psutil_table.process_clock, psutil_table.pid_space

_LOOK = 0x1000 | kernel.SYNCHRONIZE
_UNIX_EPOCH = 116_444_736_000_000_000  # in tenths of a microsecond since 1601
_times = kernel.checked("GetProcessTimes")
_query = kernel.function("NtQueryInformationProcess", "ntdll")


def find(pid: int) -> Process | None:
    try:
        return read(pid)
    except PermissionError:  # another user's, which only a pass over the whole table shows
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            return Process(pid, process.ppid(), pid, process.create_time())
        return None


def read(pid: int) -> Process | None:
    """Raises PermissionError for a process that we may not open."""
    try:
        handle = kernel.open_process(pid, _LOOK)
    except ProcessLookupError:
        return None
    with kernel.closing(handle):
        if not kernel.wait(handle, 0):  # it has ended, and only someone's handle keeps its PID
            return None
        basics = (ctypes.c_size_t * 6)()
        _query(handle, 0, basics, ctypes.sizeof(basics), None)
        return Process(pid, basics[5], pid, _start(handle))


@contextlib.contextmanager
def opened(process: Process, access: int) -> Iterator[int]:
    """A handle to this very process, and never to one that has been given its PID."""
    with kernel.closing(kernel.open_process(process.pid, access | _LOOK)) as handle:
        if _start(handle) != process.started:
            raise ProcessLookupError(process.pid)
        yield handle


def _start(handle: int) -> float:
    times = [ctypes.c_int64() for _ in range(4)]
    _times(handle, *map(ctypes.byref, times))
    return float(times[0].value - _UNIX_EPOCH) / 1e7
