"""Forks workers on Linux, where that is safe. Callers check `spawn.CAN_FORK` first."""

import contextlib
import os
import stat
import sys
from functools import cache
from typing import Any

from fusee.system.processes.tree import MARKER


def open_descriptors() -> set[int]:
    found = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            os.fstat(int(name))
            found.add(int(name))
    return found


def fork_hazard(before: set[int]) -> str:
    """Says why a fork is unsafe now, if it is. The descriptors in `before` predate the import."""
    if sys.platform != "linux":
        raise NotImplementedError
    import fcntl

    if len(os.listdir("/proc/self/task")) > 1:
        return "importing the app started a thread"
    for fd in open_descriptors() - before:
        mode = os.fstat(fd).st_mode
        if stat.S_ISSOCK(mode):
            return "importing the app left a connection open"
        # SQLite opens its database for both reading and writing, whereas a log is only written.
        access_mode = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
        if stat.S_ISREG(mode) and access_mode == os.O_RDWR:
            return f"importing the app left {os.readlink(f'/proc/self/fd/{fd}')} open"
    return ""


def fork_for_keeper() -> bool:
    """Returns True in the new process.

    It forks twice, and the process in between exits. The keeper adopts orphans, so it becomes the
    parent of the new process and gets its exit code.
    """
    if sys.platform != "linux":
        raise NotImplementedError
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        middle = os.fork()
    except OSError:  # We are out of processes. The node sees that no worker came, and tries again.
        return False
    if middle:
        os.waitpid(middle, 0)
        return False
    try:
        if os.fork():
            os._exit(0)
    except OSError:
        os._exit(1)
    os.setsid()
    return True


def set_marker(value: str) -> None:
    """Other processes see only the environment that this one began with, so that is overwritten."""
    memory = marker_memory()
    if len(memory) == len(value):
        memory[:] = value.encode()
    os.environ[MARKER] = value


@cache
def marker_memory() -> Any:
    """The bytes that hold the marker's value. The fork server finds them once for all workers."""
    import ctypes

    size = len(os.environ.get(MARKER, ""))
    if size == 0:
        return b""
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p
    return (ctypes.c_char * size).from_address(libc.getenv(MARKER.encode()))
