"""Lock files where an open file cannot be removed."""

import contextlib
import os
import sys
from collections.abc import Callable

assert sys.platform == "win32"

EVERYONE = 0o666
_READ_SIZE = 16384
SAFE_FLAGS = os.O_BINARY
WAIT_IS_INTERRUPTIBLE = False  # Ctrl-C does not end a blocking LockFileEx.


def default_folders() -> tuple[str, ...]:
    return (os.path.join(os.environ.get("PROGRAMDATA", r"C:\ProgramData"), "fusee", "locks"),)


def read(fd: int) -> bytes:
    os.lseek(fd, 0, os.SEEK_SET)
    return os.read(fd, _READ_SIZE)


def write(fd: int, data: bytes, offset: int) -> int:
    os.lseek(fd, offset, os.SEEK_SET)
    return os.write(fd, data)


def remove_held(path: str) -> bool:
    return False  # An open file cannot be removed.


def remove_closed(path: str) -> None:
    with contextlib.suppress(OSError):  # It fails, as it must, if anyone else has it open.
        os.unlink(path)


def open_to_all(fd: int) -> None:
    """Does nothing, since a file takes its rights from the folder."""


def open_read_only(path: str, *, create: bool) -> int:
    return os.open(path, os.O_RDONLY | (os.O_CREAT | os.O_EXCL if create else 0), EVERYONE)


def after_fork(action: Callable[[], None]) -> None:
    pass
