"""The lock files that this process has open."""

from __future__ import annotations

import os
from _thread import get_ident

from fusee.locks.local.holder import Holder
from fusee.system.files import lockfolder
from fusee.system.files.filelock import unlock

_open: set[Hold] = set()


class Hold:
    """One open lock file. Its `fd` is -1 once closed, and in a forked child."""

    __slots__ = ("fd", "note", "path", "previous", "thread")

    def __init__(self, fd: int, path: str) -> None:
        self.fd = fd
        self.path = path
        self.thread = get_ident()
        self.previous: Holder | None = None
        self.note: Hold | None = None  # the named lock that describes a path lock's holder
        _open.add(self)

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            _open.discard(self)
            try:
                unlock(fd)  # closing alone leaves it to any process that inherited the file
            finally:
                os.close(fd)


def held_by_this_thread(path: str) -> bool:
    return any(hold.path == path and hold.thread == get_ident() for hold in _open.copy())


def _close_in_child() -> None:
    # Unlocking would free the parent's lock, and an open copy would outlive the parent.
    while _open:
        hold = _open.pop()
        fd, hold.fd = hold.fd, -1
        if fd >= 0:
            os.close(fd)


lockfolder.after_fork(_close_in_child)
