"""Tells processes apart: a PID alone may have been given to another process since."""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

from fusee.system.common.process import Process as Process

if sys.platform == "win32":
    from fusee.system.windows import processes as _platform
else:
    from fusee.system.posix import processes as _platform

# The system rounds a process's start time down to about this many seconds.
START_TIME_PRECISION = 0.02

find = _platform.find
all_pids = _platform.all_pids
variable = _platform.variable
process_clock = _platform.process_clock
pid_space = _platform.pid_space


class ProcessId(NamedTuple):
    pid: int
    started: float  # This is a time on the process clock.

    @classmethod
    def own(cls) -> "ProcessId":
        return cls(os.getpid(), start_time(os.getpid()))

    @property
    def is_alive(self) -> bool:
        return is_alive(self.pid, self.started)


def start_time(pid: int) -> float:
    """When the process started, or 0 if it is gone."""
    process = find(pid)
    return process.started if process else 0.0


def earliest_start_time() -> float:
    """No process that is started from now on has a start time before this."""
    return process_clock() - START_TIME_PRECISION


def last_pid() -> int:
    """The PID that was given out last, or 0 where the system does not say."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), open("/proc/loadavg", "rb", buffering=0) as file:
            return int(file.read(256).split()[-1])
    return 0


def boot_time() -> float:
    """When this machine or container started, as a wall time."""
    import psutil

    try:
        return psutil.Process(1).create_time()
    except psutil.Error:
        return psutil.boot_time()


def resident_memory(pid: int | None = None) -> int:
    """Of this process by default, and 0 for one that is gone."""
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def is_alive(pid: int, started: float) -> bool:
    process = find(pid)
    return process is not None and process.started == started


def still_alive(processes: Iterable[Process]) -> list[Process]:
    return [process for process in processes if is_alive(process.pid, process.started)]
