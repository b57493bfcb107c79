"""The kernel's file locks, which are freed when their holder dies.

A lock belongs to the open file: a second `open` in the same process conflicts with the first,
while a copy made by `fork` or `dup` shares the lock, and unlocking any copy frees it for all.
"""

import sys

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2
    _LOCK_VIOLATION = 33

    class _Overlapped(ctypes.Structure):
        _fields_ = (
            ("internal", ctypes.c_void_p),
            ("internal_high", ctypes.c_void_p),
            ("offset", wintypes.DWORD),
            ("offset_high", wintypes.DWORD),
            ("event", wintypes.HANDLE),
        )

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.LockFileEx.argtypes = (wintypes.HANDLE, *[wintypes.DWORD] * 4, ctypes.c_void_p)
    _kernel.UnlockFileEx.argtypes = (wintypes.HANDLE, *[wintypes.DWORD] * 3, ctypes.c_void_p)

    def _far_byte() -> object:
        # Windows locks are mandatory. A byte far past the end leaves the content readable, and
        # still lies in the range that PHP's flock() locks.
        return ctypes.byref(_Overlapped(offset_high=1 << 30))

    def _lock(fd: int, flags: int) -> bool:
        if _kernel.LockFileEx(msvcrt.get_osfhandle(fd), flags, 0, 1, 0, _far_byte()):
            return True
        if ctypes.get_last_error() == _LOCK_VIOLATION and flags & _FAIL_IMMEDIATELY:
            return False
        raise ctypes.WinError(ctypes.get_last_error())

    def try_lock(fd: int, shared: bool = False) -> bool:
        return _lock(fd, _FAIL_IMMEDIATELY | (0 if shared else _EXCLUSIVE))

    def wait_lock(fd: int, shared: bool = False) -> None:
        _lock(fd, 0 if shared else _EXCLUSIVE)

    def unlock(fd: int) -> None:
        # As with flock, unlocking what is not locked is no error.
        _kernel.UnlockFileEx(msvcrt.get_osfhandle(fd), 0, 1, 0, _far_byte())

else:
    from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, flock

    def try_lock(fd: int, shared: bool = False) -> bool:
        """Takes the lock if it is free, and says whether it was."""
        try:
            flock(fd, (LOCK_SH if shared else LOCK_EX) | LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def wait_lock(fd: int, shared: bool = False) -> None:
        """Blocks until the lock is taken."""
        flock(fd, LOCK_SH if shared else LOCK_EX)

    def unlock(fd: int) -> None:
        flock(fd, LOCK_UN)
