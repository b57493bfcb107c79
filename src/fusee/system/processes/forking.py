"""Forks workers on Linux, where that is safe."""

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
        with contextlib.suppress(OSError):  # the listing's own descriptor
            os.fstat(int(name))
            found.add(int(name))
    return found


def fork_hazard(before: set[int]) -> str:
    """What makes a fork unsafe now, given the descriptors that were open before the import."""
    if sys.platform != "linux":
        raise NotImplementedError  # see CAN_FORK
    import fcntl

    if len(os.listdir("/proc/self/task")) > 1:
        return "importing the app started a thread"
    for fd in open_descriptors() - before:
        mode = os.fstat(fd).st_mode
        if stat.S_ISSOCK(mode):
            return "importing the app left a connection open"
        if stat.S_ISREG(mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR:
            return f"importing the app left {os.readlink(f'/proc/self/fd/{fd}')} open"
    return ""


def fork_for_keeper() -> bool:
    """True in the new process. It is forked twice, so that it becomes the keeper's own child."""
    if sys.platform != "linux":
        raise NotImplementedError  # see CAN_FORK
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        middle = os.fork()
    except OSError:  # out of processes: the node sees that no worker came, and tries again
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
    """Others read the environment that a process began with, so this writes over that one."""
    if len(place := prepare()) == len(value):
        place[:] = value.encode()
    os.environ[MARKER] = value


@cache
def prepare() -> Any:
    """Finds, once for all workers, the memory that holds the marker."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p
    size = len(os.environ.get(MARKER, ""))
    return (ctypes.c_char * size).from_address(libc.getenv(MARKER.encode())) if size else b""
