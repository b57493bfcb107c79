"""Tells whether the holder of a cluster lock has died, if it ran on this machine.

Each holder keeps a file locked, and names it in the lock's row. The kernel unlocks that file when
the holder dies, so others on the same machine need not wait for the lease to end.
"""

import contextlib
import os
import socket
import time
from functools import cache

from fusee.locks.common.holder import Holder
from fusee.locks.local.files.open_file import OpenLockFile
from fusee.store.cluster_locks import LockRow
from fusee.store.database import Database
from fusee.system.files import access, filelock
from fusee.system.processes import identity
from fusee.timing.moments import SECOND

_SUFFIX = ".holder"
_STALE_AFTER = 86400.0


class LivenessFile:
    """The holder's own file, which is locked from its creation until `close`."""

    def __init__(self, folder: str) -> None:
        _remove_stale_files(folder)
        self.name = os.urandom(16).hex()
        path = path_of(folder, self.name)
        self._file = OpenLockFile(access.open_side_file(path, folder), path)
        filelock.wait_lock(self._file.fd)

    @property
    def fd(self) -> int:
        return self._file.fd

    @property
    def is_closed(self) -> bool:
        return self._file.is_closed

    def close(self, *, keep_file: bool = False) -> None:
        """Keep the file if a row may still name it. It tells this machine that the row is void."""
        self._file.close()
        if not keep_file:
            with contextlib.suppress(OSError):
                os.unlink(self._file.path)


def holder_of(row: LockRow) -> Holder:
    info = row.holder
    return Holder.at(pid=info.pid, host=info.host, since=row.since / SECOND, command=info.command)


def holder_is_dead(database: Database, row: LockRow) -> bool:
    """True only if this machine can be sure of it."""
    holder = row.holder
    on_server = database.dialect.is_server
    if on_server and holder.host != socket.gethostname():
        return False  # A home folder on the network may show the file, but not its lock.
    unlocked = _is_unlocked(database.dialect.run_folder(), holder.liveness_file)
    if unlocked is not None:
        return unlocked
    if on_server:
        return False
    # A SQLite holder is always on this machine. Its file was deleted, or the database was copied.
    same_pids = holder.pid_space == identity.pid_space()
    return not (same_pids and identity.is_alive(holder.pid, holder.started))


def path_of(folder: str, name: str) -> str:
    return os.path.join(folder, os.path.basename(name) + _SUFFIX)


def remove(folder: str, name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path_of(folder, name))


def _is_unlocked(folder: str, name: str) -> bool | None:
    """Returns None if there is no such file here, or if it is another user's."""
    try:
        fd = os.open(path_of(folder, name), os.O_RDONLY)
    except OSError:
        return None
    try:
        return filelock.try_lock(fd, shared=True)
    finally:
        os.close(fd)


@cache
def _remove_stale_files(folder: str) -> None:
    """Once in each process, removes the files of dead holders whose locks went elsewhere."""
    for entry in os.scandir(folder):
        if not entry.name.endswith(_SUFFIX):
            continue
        name = entry.name.removesuffix(_SUFFIX)
        with contextlib.suppress(OSError):
            if time.time() - entry.stat().st_mtime > _STALE_AFTER and _is_unlocked(folder, name):
                remove(folder, name)
