"""The lock files that this process has open. A forked child closes its copies of them."""

from __future__ import annotations

import os
from _thread import get_ident

from fusee.locks.common.holder import Holder
from fusee.system.files import lockfolder
from fusee.system.files.filelock import unlock

_CLOSED = -1

_open_files: set[OpenLockFile] = set()


class OpenLockFile:
    __slots__ = ("fd", "path", "previous", "sidecar", "thread")

    def __init__(self, fd: int, path: str) -> None:
        self.fd = fd
        self.path = path
        self.thread = get_ident()
        self.previous: Holder | None = None  # The holder before us, if it died abruptly.
        self.sidecar: OpenLockFile | None = None  # See `PathFile` and `TwoFiles`.
        _open_files.add(self)

    @property
    def is_closed(self) -> bool:
        return self.fd == _CLOSED

    def close(self) -> None:
        fd = self.fd
        if fd == _CLOSED:
            return
        self.fd = _CLOSED
        _open_files.discard(self)
        try:
            unlock(fd)  # Closing alone would leave the lock to any process that inherited the file.
        finally:
            os.close(fd)


def of_this_thread() -> list[OpenLockFile]:
    return [file for file in _open_files.copy() if file.thread == get_ident()]


def held_by_this_thread(path: str) -> bool:
    return any(file.path == path for file in of_this_thread())


def _close_in_child() -> None:
    # The child must not unlock, since that would free the parent's lock. Nor may it keep its copy
    # open, since that would hold the lock after the parent's death.
    while _open_files:
        file = _open_files.pop()
        if not file.is_closed:
            os.close(file.fd)
            file.fd = _CLOSED


lockfolder.after_fork(_close_in_child)
