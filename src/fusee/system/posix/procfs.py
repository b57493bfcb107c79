"""Linux's process table."""

import os
import sys
import time
from functools import cache

from fusee.system.common.process import Process

assert sys.platform == "linux"

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")

# These are positions in /proc/PID/stat, counted from the field after the program's name.
_STATE = 0
_PARENT = 1
_SESSION = 3
_THREADS = 17
_START_TIME = 19


def process_clock() -> float:
    """Now, on the clock that `Process.started` is read from."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def find(pid: int) -> Process | None:
    """The live process with this PID. A zombie counts as dead."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    if not fields:
        return None
    # A process whose main thread has exited shows as a zombie, though its other threads still run.
    if fields[_STATE] in (b"Z", b"X") and int(fields[_THREADS]) <= 1:
        return None
    return Process(
        pid,
        parent=int(fields[_PARENT]),
        session=int(fields[_SESSION]),
        started=int(fields[_START_TIME]) / _TICKS_PER_SECOND,
    )


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def variable(pid: int, name: str) -> str | None:
    """An environment variable, as the process was started with it."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            block = b"\0" + file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    _, found, rest = block.partition(b"\0" + name.encode() + b"=")
    return os.fsdecode(rest.partition(b"\0")[0]) if found else None


@cache
def pid_space() -> str:
    """Names this boot and container: PIDs recorded under another name mean nothing here."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()}:{os.stat('/proc/self/ns/pid').st_ino}"
