"""Calls into Windows' own libraries."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from ctypes import c_int, c_void_p
from typing import Any

assert sys.platform == "win32"

THIS_PROCESS = -1
SYNCHRONIZE = 0x100000
FOREVER = -1
SIGNALLED = 0  # `wait` returns this if the object was signalled in time.


def function(name: str, library: str = "kernel32", returns: Any = c_int) -> Callable[..., Any]:
    """Numbers are passed at a pointer's width, which suits both handles and DWORDs."""
    call = ctypes.WinDLL(library, use_last_error=True)[name]
    call.restype = returns

    def call_with_wide_numbers(*args: Any) -> Any:
        return call(*(c_void_p(arg) if isinstance(arg, int) else arg for arg in args))

    return call_with_wide_numbers


def checked(name: str, library: str = "kernel32", returns: Any = c_int) -> Callable[..., Any]:
    """Like `function`, for one that returns zero when it fails. That raises OSError instead."""
    call = function(name, library, returns)

    def check(*args: Any) -> Any:
        result = call(*args)
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    return check


_open_process = checked("OpenProcess", returns=c_void_p)
_duplicate = checked("DuplicateHandle")
_CLOSE_SOURCE = 1
_SAME_ACCESS = 2
_INVALID_PARAMETER = 87  # This is the error for a PID that does not exist.

close = function("CloseHandle")
wait = function("WaitForSingleObject")


@contextlib.contextmanager
def closing(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        close(handle)


def open_process(pid: int, access: int) -> int:
    try:
        return int(_open_process(access, False, pid))
    except OSError as error:
        if error.winerror == _INVALID_PARAMETER:
            raise ProcessLookupError(pid) from None
        raise


def duplicate(handle: int, owner: int = THIS_PROCESS, *, move: bool = False) -> int:
    """Our own copy of a handle of the process `owner`."""
    copy = c_void_p()
    options = _SAME_ACCESS | _CLOSE_SOURCE if move else _SAME_ACCESS
    _duplicate(owner, handle, THIS_PROCESS, ctypes.byref(copy), 0, False, options)
    return copy.value or 0
