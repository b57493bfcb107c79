"""Opens files in a folder that every user can write to, where anyone may have planted a link."""

import os
import sys
import time

if sys.platform == "win32":
    from fusee.system.windows import lockfolder as _platform
else:
    from fusee.system.posix import lockfolder as _platform

WAIT_IS_INTERRUPTIBLE = _platform.WAIT_IS_INTERRUPTIBLE
default_folders = _platform.default_folders
read = _platform.read
write = _platform.write
remove_held = _platform.remove_held
remove_closed = _platform.remove_closed
open_read_only = _platform.open_read_only
after_fork = _platform.after_fork


def open_existing(path: str) -> int:
    """Opens a file to read it, and follows no symlink."""
    return os.open(path, os.O_RDONLY | _platform.SAFE_FLAGS)


def create(path: str, mode: int) -> int:
    """Makes a new file. Anything already there, a dangling symlink too, is an error."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | _platform.SAFE_FLAGS, mode)


def open_shared(path: str, *, likely_there: bool) -> int:
    """Opens or creates a file that every user can lock, and follows no symlink."""
    refusals = 0
    while True:
        try:
            # Opening and creating are separate calls, since Linux's protected_regular refuses
            # O_CREAT on another user's file.
            if likely_there:
                return os.open(path, os.O_RDWR | _platform.SAFE_FLAGS)
            fd = create(path, _platform.EVERYONE)
            _platform.open_to_all(fd)
            return fd
        except FileExistsError:
            likely_there = True
        except FileNotFoundError:
            if not likely_there:
                _make_folder(os.path.dirname(path))
            likely_there = False
        except PermissionError:
            # Its creator has yet to open it to all, or Windows has yet to finish removing it.
            refusals += 1
            if refusals > 100:
                if os.path.lexists(path):
                    return open_existing(path)  # Reading is enough to lock it.
                raise
            time.sleep(0.001)


def _make_folder(folder: str) -> None:
    try:
        os.makedirs(folder)
    except FileExistsError:
        os.stat(folder)  # This raises for a dangling symlink, which would be tried for ever.
    else:
        os.chmod(folder, 0o1777)
