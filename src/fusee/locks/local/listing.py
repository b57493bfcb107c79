"""Lists the locks that are held now. It takes none, so it never makes a run give up."""

import contextlib
import os

from fusee.locks.common.holder import Holder, LockError
from fusee.locks.local.files import named
from fusee.locks.local.files.owners import describe
from fusee.system.files import lockowners


class HeldLock(Holder):
    """A holder, with the name of its lock."""

    __slots__ = ("name",)

    def __init__(self, name: str, holder: Holder) -> None:
        super().__init__(holder.pid, holder.host, holder.since, holder.command)
        self.name = name

    def __repr__(self) -> str:
        return f"HeldLock({self.name!r}, {super().__repr__()})"


def held_locks() -> list[HeldLock]:
    """Named locks, and path locks under `fusee lock`, in order of name."""
    first, *others = named.folders()
    found = _held_in(first)
    for folder in others:
        names = {held.name for held in found}
        with contextlib.suppress(LockError):  # Locks do without that folder too.
            found += [held for held in _held_in(folder) if held.name not in names]
    return sorted(found, key=lambda held: held.name)


def _held_in(folder: str) -> list[HeldLock]:
    try:
        entries = [entry for entry in os.scandir(folder) if entry.name.startswith(named.PREFIX)]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise LockError(f"The lock folder {folder} cannot be read: {error.strerror}.") from None
    # The kernel is asked once here, and not for each of the files that dead holders have left.
    locked = lockowners.locked_inodes()
    found = []
    for entry in entries:
        record = named.read_record(entry.path)
        if not record or not (record.is_alive() or _inode(entry.path) in locked):
            continue
        if holder := describe(entry.path, record):
            found.append(HeldLock(record.name, holder))
    return found


def _inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except FileNotFoundError:
        return None
