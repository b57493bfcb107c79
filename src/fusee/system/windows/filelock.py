"""File locks by `LockFileEx`."""

import ctypes
import msvcrt
import sys
from ctypes import wintypes

from fusee.system.windows import kernel

assert sys.platform == "win32"

_FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2
_LOCK_VIOLATION = 33
_lock, _unlock = kernel.checked("LockFileEx"), kernel.function("UnlockFileEx")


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


def try_lock(fd: int, shared: bool = False) -> bool:
    flags = _FAIL_IMMEDIATELY | (0 if shared else _EXCLUSIVE)
    try:
        _lock(msvcrt.get_osfhandle(fd), flags, 0, 1, 0, _far_byte())
    except OSError as error:
        if error.winerror != _LOCK_VIOLATION:
            raise
        # Our own shared lock may be in the way. flock too lets go of it first.
        had_one = _unlock(msvcrt.get_osfhandle(fd), 0, 1, 0, _far_byte())
        return bool(had_one) and try_lock(fd, shared)
    return True


def wait_lock(fd: int, shared: bool = False) -> None:
    _lock(msvcrt.get_osfhandle(fd), 0 if shared else _EXCLUSIVE, 0, 1, 0, _far_byte())


def unlock(fd: int) -> None:
    # As with flock, unlocking what is not locked is no error.
    _unlock(msvcrt.get_osfhandle(fd), 0, 1, 0, _far_byte())
