"""File locks by `flock`."""

import fcntl
import sys

assert sys.platform != "win32"


def try_lock(fd: int, *, shared: bool = False) -> bool:
    """Takes the lock if it is free, and says whether it was."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_lock(fd: int, *, shared: bool = False) -> None:
    """Blocks until the lock is taken."""
    fcntl.flock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)


def unlock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)
