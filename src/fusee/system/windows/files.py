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

SAFE_FLAGS = os.O_BINARY

# These ids are SYSTEM, Administrators, and the two that stand for whoever owns the file.
_TRUSTED = {"S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"}
_WRITE_RIGHTS = (
    0x2  # FILE_WRITE_DATA
    | 0x4  # FILE_APPEND_DATA
    | 0x40  # FILE_DELETE_CHILD
    | 0x10000  # DELETE
    | 0x40000  # WRITE_DAC
    | 0x80000  # WRITE_OWNER
    | 0x10000000  # GENERIC_ALL
    | 0x40000000  # GENERIC_WRITE
)
_SE_FILE_OBJECT = 1
_OWNER_AND_ACCESS_LIST = 0x1 | 0x4
_ACCESS_ALLOWED_ACE_TYPE = 0
_SID_OFFSET = 8  # In an entry of an access list, the id follows a header and the rights.
_TOKEN_QUERY = 8
_TOKEN_USER = 1
_DRIVE_REMOTE = 4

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
            if not set(_writers(name)) <= {_own_sid(), *_TRUSTED}:
                return True
        except FileNotFoundError:
            continue
        except OSError:  # Its access list is hidden from us, or its file system keeps none.
            return True
    return False


def is_ours(path: str) -> bool:
    owner = next(_writers(path))
    return owner in {_own_sid(), *_TRUSTED}


def network_file_system(path: str) -> str | None:
    drive, _ = os.path.splitdrive(path)
    return "a share" if _drive_type(drive + "\\") == _DRIVE_REMOTE else None


def _writers(path: str) -> Iterator[str]:
    """The owner, and then everyone who is allowed to change it."""
    owner, entries, descriptor, entry = c_void_p(), c_void_p(), c_void_p(), c_void_p()
    outputs = byref(owner), None, byref(entries), None, byref(descriptor)
    if error := _security(path, _SE_FILE_OBJECT, _OWNER_AND_ACCESS_LIST, *outputs):
        raise ctypes.WinError(error)
    try:
        yield _text(owner)
        if not entries:  # A file with no access list is open to all.
            yield "everyone"
        index = 0
        while entries and _entry(entries, index, byref(entry)) and entry.value:
            header, rights = (wintypes.DWORD * 2).from_address(entry.value)
            if header & 0xFF == _ACCESS_ALLOWED_ACE_TYPE and rights & _WRITE_RIGHTS:
                yield _text(c_void_p(entry.value + _SID_OFFSET))
            index += 1
    finally:
        _free(descriptor)


@cache
def _own_sid() -> str:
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
