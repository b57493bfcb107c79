"""Lists the locks that are held now. It takes none, so it never makes a run give up."""

import os

from fusee.locks import named
from fusee.locks.holder import Holder, LockError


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
    from fusee.locks.owners import describe

    folder = named.folder()
    try:
        entries = os.listdir(folder)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise LockError(f"The lock folder {folder} cannot be read: {error.strerror}.") from None
    found = []
    for entry in entries:
        if entry.startswith(named.PREFIX) and entry.endswith(named.SUFFIX):
            path = os.path.join(folder, entry)
            if (record := named.read_record(path)) and (holder := describe(path, record)):
                found.append(HeldLock(record.name, holder))
    return sorted(found, key=lambda held: held.name)
