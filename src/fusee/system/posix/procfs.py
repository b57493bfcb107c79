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
_MEMORY_SIZE = 20
_CODE_START = 23
_ENVIRONMENT = slice(47, 49)  # where it starts and ends

_READ_SIZE = 1 << 16
_LONGEST_EXEC = 1.0  # seconds


def process_clock() -> float:
    """Now, on the clock that `Process.started` is read from."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _status(pid: int) -> list[bytes]:
    """It is empty if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read(1024).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


def find(pid: int) -> Process | None:
    """The live process with this PID. A zombie counts as dead."""
    if not (fields := _status(pid)):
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
        block = b"\0" + _environment(pid)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    _, found, rest = block.partition(b"\0" + name.encode() + b"=")
    return os.fsdecode(rest.partition(b"\0")[0]) if found else None


def _environment(pid: int) -> bytes:
    """It reads as empty while the process is in `exec`, as one that has just started often is."""
    give_up_at = time.monotonic() + _LONGEST_EXEC
    while True:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            block = file.read(_READ_SIZE)  # An `exec` between two reads would cut it short.
            if len(block) == _READ_SIZE:
                block += file.readall()
        if block or _has_no_environment(pid) or time.monotonic() > give_up_at:
            return block
        time.sleep(0.001)


def _has_no_environment(pid: int) -> bool:
    fields = _status(pid)
    if not fields or not int(fields[_MEMORY_SIZE]):  # It is exiting, or is part of the kernel.
        return True
    if not int(fields[_CODE_START]):  # `exec` sets this last, but some sandboxes never show it.
        return not int(_status(os.getpid())[_CODE_START])
    return len(set(fields[_ENVIRONMENT])) <= 1


@cache
def pid_space() -> str:
    """Names this boot and container: PIDs recorded under another name mean nothing here."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()}:{os.stat('/proc/self/ns/pid').st_ino}"
