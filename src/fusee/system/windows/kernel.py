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


def function(name: str, library: str = "kernel32", returns: Any = c_int) -> Callable[..., Any]:
    """Numbers are passed at a pointer's width, which suits both handles and DWORDs."""
    call = ctypes.WinDLL(library, use_last_error=True)[name]
    call.restype = returns
    return lambda *args: call(*(c_void_p(a) if isinstance(a, int) else a for a in args))


def checked(name: str, library: str = "kernel32", returns: Any = c_int) -> Callable[..., Any]:
    """The same, for a function that returns zero when it fails. Raises OSError instead."""
    call = function(name, library, returns)

    def check(*args: Any) -> Any:
        if not (result := call(*args)):
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    return check


_open_process = checked("OpenProcess", returns=c_void_p)
_duplicate = checked("DuplicateHandle")
_CLOSE_SOURCE, _SAME_ACCESS, _NO_SUCH_PID = 1, 2, 87

close = function("CloseHandle")
wait = function("WaitForSingleObject")  # 0 once it is signalled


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
        raise ProcessLookupError(pid) if error.winerror == _NO_SUCH_PID else error from None


def duplicate(handle: int, owner: int = THIS_PROCESS, move: bool = False) -> int:
    """Our own copy of a handle of the process `owner`."""
    copy, how = c_void_p(), _SAME_ACCESS | (_CLOSE_SOURCE if move else 0)
    _duplicate(owner, handle, THIS_PROCESS, ctypes.byref(copy), 0, False, how)
    return copy.value or 0
