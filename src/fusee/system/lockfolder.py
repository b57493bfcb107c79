"""Files in a folder that every user can write to, where any entry may be a trap."""

import os
import stat
import sys
import time
from collections.abc import Callable

_EVERYONE = 0o666
_READ_SIZE = 16384

if sys.platform == "win32":
    _SAFE = os.O_BINARY
    WAIT_IS_INTERRUPTIBLE = False  # Ctrl-C does not end a blocking LockFileEx

    def default_folder() -> str:
        return os.path.join(os.environ.get("PROGRAMDATA", r"C:\ProgramData"), "fusee", "locks")

    def read(fd: int) -> bytes:
        os.lseek(fd, 0, os.SEEK_SET)
        return os.read(fd, _READ_SIZE)

    def write(fd: int, data: bytes, offset: int) -> int:
        os.lseek(fd, offset, os.SEEK_SET)
        return os.write(fd, data)

    def remove_held(path: str) -> bool:
        return False  # an open file cannot be removed

    def remove_closed(path: str) -> None:
        _remove(path)  # fails, as it must, if anyone else has it open

    def _open_to_all(fd: int) -> None:
        pass  # a file takes its rights from the folder

    def open_unwritten(path: str, create: bool) -> int:
        return os.open(path, os.O_RDONLY | (os.O_CREAT | os.O_EXCL if create else 0), _EVERYONE)

    def after_fork(action: Callable[[], None]) -> None:
        pass

else:
    _SAFE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # a planted FIFO must not block
    WAIT_IS_INTERRUPTIBLE = True
    write = os.pwrite

    def default_folder() -> str:
        """Depends on modes alone, never on the user or the environment, so that all agree.

        Fusee makes no subfolder: its first user would own it, and could remove anyone's lock.
        """
        for folder in "/run/lock", "/run/lock/fusee":
            if os.path.isdir(folder) and os.stat(folder).st_mode & stat.S_IWOTH:
                return folder
        return "/var/tmp"

    def read(fd: int) -> bytes:
        return os.pread(fd, _READ_SIZE, 0)

    def remove_held(path: str) -> bool:
        """Removes a file before it is unlocked: any later, and it may have a new holder."""
        return _remove(path)

    def remove_closed(path: str) -> None:
        pass

    def _open_to_all(fd: int) -> None:
        os.fchmod(fd, _EVERYONE)  # whatever the umask

    def open_unwritten(path: str, create: bool) -> int:
        """Opens a file or folder of the user's own choice, as flock(1) does."""
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
        return os.open(path, flags | (os.O_CREAT | os.O_EXCL if create else 0), _EVERYONE)

    def after_fork(action: Callable[[], None]) -> None:
        os.register_at_fork(after_in_child=action)


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:  # a sticky folder keeps another user's file
        return False
    return True


def open_existing(path: str) -> int:
    """Opens a file to read it, and follows no symlink."""
    return os.open(path, os.O_RDONLY | _SAFE)


def create(path: str, mode: int) -> int:
    """Makes a new file. Anything already there, a dangling symlink too, is an error."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | _SAFE, mode)


def open_shared(path: str, likely_there: bool) -> int:
    """Opens or creates a file that every user can lock, and follows no symlink."""
    refusals = 0
    while True:
        try:
            # Two calls, since Linux's protected_regular refuses O_CREAT on another user's file.
            if likely_there:
                return os.open(path, os.O_RDWR | _SAFE)
            fd = create(path, _EVERYONE)
            _open_to_all(fd)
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
                    return open_existing(path)  # enough to lock it
                raise
            time.sleep(0.001)


def _make_folder(folder: str) -> None:
    try:
        os.makedirs(folder)
    except FileExistsError:
        os.stat(folder)  # raises for a dangling symlink, which would be tried for ever
    else:
        os.chmod(folder, 0o1777)
