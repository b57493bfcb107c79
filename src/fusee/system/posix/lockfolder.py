"""Lock files where an open file can be removed."""

import os
import stat
import sys
from collections.abc import Callable

assert sys.platform != "win32"

EVERYONE = 0o666
_READ_SIZE = 16384
_LOCK_FOLDERS = ("/run/lock", "/run/lock/fusee")
_TEMPORARY, _SHARED_MEMORY = "/var/tmp", "/dev/shm"
SAFE_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # A planted FIFO must not block us.
WAIT_IS_INTERRUPTIBLE = True
write = os.pwrite


def default_folders() -> tuple[str, ...]:
    """The choice depends on permissions alone, so that every user and environment agrees.

    Fusee makes no subfolder: its first user would own it, and could remove anyone's lock.
    """
    for folder in _LOCK_FOLDERS:
        if _is_open_to_all(folder):
            return (folder,)
    # Neither of these will do alone. systemd's PrivateTmp gives a service its own /var/tmp, and its
    # RemoveIPC empties /dev/shm of a user's files when that user logs out.
    return (_TEMPORARY, _SHARED_MEMORY) if _is_open_to_all(_SHARED_MEMORY) else (_TEMPORARY,)


def _is_open_to_all(folder: str) -> bool:
    return os.path.isdir(folder) and bool(os.stat(folder).st_mode & stat.S_IWOTH)


def read(fd: int) -> bytes:
    return os.pread(fd, _READ_SIZE, 0)


def remove_held(path: str) -> bool:
    """Removes a file before it is unlocked: any later, and it may have a new holder."""
    try:
        os.unlink(path)
    except OSError:  # In a sticky folder we cannot remove another user's file.
        return False
    return True


def remove_closed(path: str) -> None:
    """Does nothing, since here a file is removed while it is held."""


def open_to_all(fd: int) -> None:
    os.fchmod(fd, EVERYONE)  # The umask has narrowed the mode that it was created with.


def open_read_only(path: str, *, create: bool) -> int:
    """Opens a file or folder of the user's own choice, as flock(1) does."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
    return os.open(path, flags | (os.O_CREAT | os.O_EXCL if create else 0), EVERYONE)


def after_fork(action: Callable[[], None]) -> None:
    os.register_at_fork(after_in_child=action)
