"""A file that the holder of a cluster lock keeps locked, so that its machine sees it die."""

import contextlib
import os
import time
from functools import cache

from fusee.locks.local.hold import Hold
from fusee.system.files import access, filelock

_SUFFIX = ".holder"
_STALE = 86400.0


class Witness:
    def __init__(self, folder: str) -> None:
        _sweep(folder)
        self.name = os.urandom(16).hex()
        path = path_of(folder, self.name)
        self.hold = Hold(access.open_side_file(path, folder), path)
        filelock.wait_lock(self.hold.fd)

    def close(self, remove: bool = True) -> None:
        """A file that stays tells this machine that a row which names it is void."""
        self.hold.close()
        if remove:
            _remove(self.hold.path)


def path_of(folder: str, name: str) -> str:
    return os.path.join(folder, os.path.basename(name) + _SUFFIX)


def is_dead(folder: str, name: str) -> bool | None:
    """None if there is no such file here, or it is another user's."""
    try:
        fd = os.open(path_of(folder, name), os.O_RDONLY)
    except OSError:
        return None
    try:
        return filelock.try_lock(fd, shared=True)
    finally:
        os.close(fd)


def forget(folder: str, name: str) -> None:
    _remove(path_of(folder, name))


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


@cache
def _sweep(folder: str) -> None:
    """Once in a process: removes the files of dead holders whose locks went to other machines."""
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            name = entry.name.removesuffix(_SUFFIX)
            old = name != entry.name and time.time() - entry.stat().st_mtime > _STALE
            if old and is_dead(folder, name):
                forget(folder, name)
