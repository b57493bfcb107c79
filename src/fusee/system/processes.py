"""Tells processes apart: a PID alone may have been given to another process since."""

import os
import sys
from functools import cache
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float  # on the clock of `process_clock`


if sys.platform == "linux":
    import time

    _TICKS = os.sysconf("SC_CLK_TCK")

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
        # A main thread that has exited shows as a zombie while its other threads still run.
        if not fields or (fields[0] in b"ZX" and fields[17] in b"01"):
            return None
        return Process(pid, int(fields[1]), int(fields[3]), int(fields[19]) / _TICKS)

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

else:
    import socket
    import time

    import psutil

    def process_clock() -> float:
        return time.time()

    def find(pid: int) -> Process | None:
        try:
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                return None
            session = 0 if sys.platform == "win32" else os.getsid(pid)
            return Process(pid, process.ppid(), session, process.create_time())
        except (psutil.Error, OSError):
            return None

    def all_pids() -> list[int]:
        return psutil.pids()

    def variable(pid: int, name: str) -> str | None:
        try:
            return psutil.Process(pid).environ().get(name)
        except (psutil.Error, OSError):
            return None

    @cache
    def pid_space() -> str:
        return socket.gethostname()  # start times are wall times here, so they tell boots apart


def start_time(pid: int) -> float:
    """When the process started, or 0 if it is gone."""
    process = find(pid)
    return process.started if process else 0.0


def boot_time() -> float:
    """When this machine or container started, as a wall time."""
    import psutil

    try:
        return psutil.Process(1).create_time()
    except psutil.Error:
        return psutil.boot_time()


def resident_memory() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)


def is_alive(pid: int, started: float) -> bool:
    process = find(pid)
    return process is not None and process.started == started
