"""Owners and access lists. A new file takes its rights from its folder."""

import contextlib
import ctypes
import os
import sys
import time
from collections.abc import Iterator
from ctypes import byref, c_void_p, wintypes
from functools import cache

from fusee.system.windows import kernel

assert sys.platform == "win32"

SAFE = os.O_BINARY

# SYSTEM, Administrators, and the two that stand for whoever owns the file.
_TRUSTED = {"S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"}
# Write or add, append, delete a child, delete, change the list, take ownership; generic all, write.
_CHANGES = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
_FILE, _OWNER_AND_LIST, _ALLOWS = 1, 5, 0
_TOKEN_QUERY, _TOKEN_USER, _REMOTE_DRIVE = 8, 1, 4
_security = kernel.function("GetNamedSecurityInfoW", "advapi32")
_entry = kernel.function("GetAce", "advapi32")
_sid_text = kernel.checked("ConvertSidToStringSidW", "advapi32")
_open_token = kernel.checked("OpenProcessToken", "advapi32")
_token_info = kernel.checked("GetTokenInformation", "advapi32")
_drive_type = kernel.function("GetDriveTypeW")
_free = kernel.function("LocalFree")


def share_like(fd: int, model: str) -> None:
    pass


def make_side_folder(path: str, model: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)


def create_private(path: str) -> None:
    with contextlib.suppress(FileExistsError):
        open(path, "xb").close()


def replace(source: str, target: str) -> None:
    """Waits a moment for a reader or a virus scanner, since an open file cannot be replaced."""
    for _ in range(100):
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.01)
    os.replace(source, target)


def rotate(source: str, target: str) -> None:
    """A log that someone is following cannot be renamed, so it is copied and emptied."""
    try:
        os.replace(source, target)
    except PermissionError:
        import shutil

        shutil.copyfile(source, target)
        os.truncate(source, 0)


def others_can_write(path: str) -> bool:
    for name in (path, path + "-wal", os.path.dirname(path)):
        try:
            if not set(_writers(name)) <= {_me(), *_TRUSTED}:
                return True
        except FileNotFoundError:
            continue
        except OSError:  # its list is hidden from us, or its file system keeps none
            return True
    return False


def is_ours(path: str) -> bool:
    return next(_writers(path)) in {_me(), *_TRUSTED}


def network_file_system(path: str) -> str | None:
    return "a share" if _drive_type(os.path.splitdrive(path)[0] + "\\") == _REMOTE_DRIVE else None


def _writers(path: str) -> Iterator[str]:
    """The owner, and then everyone who is allowed to change it."""
    owner, entries, whole, entry = c_void_p(), c_void_p(), c_void_p(), c_void_p()
    places = byref(owner), None, byref(entries), None, byref(whole)
    if error := _security(path, _FILE, _OWNER_AND_LIST, *places):
        raise ctypes.WinError(error)
    try:
        yield _text(owner)
        if not entries:  # no list means no limits
            yield "everyone"
        index = 0
        while entries and _entry(entries, index, byref(entry)) and entry.value:
            head, rights = (wintypes.DWORD * 2).from_address(entry.value)
            if head & 0xFF == _ALLOWS and rights & _CHANGES:
                yield _text(c_void_p(entry.value + 8))
            index += 1
    finally:
        _free(whole)


@cache
def _me() -> str:
    token, user = c_void_p(), (c_void_p * 64)()
    _open_token(kernel.THIS_PROCESS, _TOKEN_QUERY, byref(token))
    with kernel.closing(token.value or 0):
        _token_info(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(wintypes.DWORD()))
    return _text(c_void_p(user[0]))


def _text(sid: c_void_p) -> str:
    text = ctypes.c_wchar_p()
    _sid_text(sid, byref(text))
    try:
        return text.value or ""
    finally:
        _free(text)
