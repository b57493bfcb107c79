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

all_pids = psutil_table.all_pids
variable = psutil_table.variable
process_clock = psutil_table.process_clock
pid_space = psutil_table.pid_space

_QUERY_LIMITED_INFORMATION = 0x1000
_INSPECT = _QUERY_LIMITED_INFORMATION | kernel.SYNCHRONIZE
_PARENT_FIELD = 5  # This is its position in a PROCESS_BASIC_INFORMATION.
_UNIX_EPOCH = 116_444_736_000_000_000  # Windows counts tenths of a microsecond since 1601.
_times = kernel.checked("GetProcessTimes")
_query = kernel.function("NtQueryInformationProcess", "ntdll")


def find(pid: int) -> Process | None:
    try:
        return read(pid)
    except PermissionError:  # It is another user's, which only the whole process table shows.
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            return Process(pid, parent=process.ppid(), session=pid, started=process.create_time())
        return None


def read(pid: int) -> Process | None:
    """Raises PermissionError for a process that we may not open."""
    try:
        handle = kernel.open_process(pid, _INSPECT)
    except ProcessLookupError:
        return None
    with kernel.closing(handle):
        if kernel.wait(handle, 0) == kernel.SIGNALLED:
            return None  # It has ended, and only someone's open handle keeps its PID in use.
        basics = (ctypes.c_size_t * 6)()
        _query(handle, 0, basics, ctypes.sizeof(basics), None)
        return Process(pid, parent=basics[_PARENT_FIELD], session=pid, started=_start_time(handle))


@contextlib.contextmanager
def opened(process: Process, access: int) -> Iterator[int]:
    """A handle to this very process, and never to one that has been given its PID."""
    with kernel.closing(kernel.open_process(process.pid, access | _INSPECT)) as handle:
        if _start_time(handle) != process.started:
            raise ProcessLookupError(process.pid)
        yield handle


def _start_time(handle: int) -> float:
    created = ctypes.c_int64()
    unused = [ctypes.byref(ctypes.c_int64()) for _ in range(3)]
    _times(handle, ctypes.byref(created), *unused)
    return float(created.value - _UNIX_EPOCH) / 1e7
