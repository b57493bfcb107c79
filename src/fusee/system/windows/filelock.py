"""File locks by `LockFileEx`."""

import ctypes
import msvcrt
import sys
from ctypes import wintypes

from fusee.system.windows import kernel

assert sys.platform == "win32"

_FAIL_IMMEDIATELY = 1
_EXCLUSIVE = 2
_LOCK_VIOLATION = 33
_lock_file = kernel.checked("LockFileEx")
_unlock_file = kernel.function("UnlockFileEx")


class _Overlapped(ctypes.Structure):
    _fields_ = (
        ("internal", ctypes.c_void_p),
        ("internal_high", ctypes.c_void_p),
        ("offset", wintypes.DWORD),
        ("offset_high", wintypes.DWORD),
        ("event", wintypes.HANDLE),
    )


def _far_byte() -> object:
    # Windows locks are mandatory. A byte far past the end leaves the content readable, and
    # still lies in the range that PHP's flock() locks.
    return ctypes.byref(_Overlapped(offset_high=1 << 30))


def _lock(fd: int, *, shared: bool, block: bool) -> None:
    flags = 0 if shared else _EXCLUSIVE
    if not block:
        flags |= _FAIL_IMMEDIATELY
    _lock_file(msvcrt.get_osfhandle(fd), flags, 0, 1, 0, _far_byte())


def _unlock(fd: int) -> bool:
    """Returns whether we had a lock."""
    return bool(_unlock_file(msvcrt.get_osfhandle(fd), 0, 1, 0, _far_byte()))


def try_lock(fd: int, *, shared: bool = False) -> bool:
    try:
        _lock(fd, shared=shared, block=False)
    except OSError as error:
        if error.winerror != _LOCK_VIOLATION:
            raise
        # Our own shared lock may be in the way. flock too releases that one first.
        if _unlock(fd):
            return try_lock(fd, shared=shared)
        return False
    return True


def wait_lock(fd: int, *, shared: bool = False) -> None:
    _lock(fd, shared=shared, block=True)


def unlock(fd: int) -> None:
    """As with flock, it is no error to unlock what is not locked."""
    _unlock(fd)
