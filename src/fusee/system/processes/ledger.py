"""A node's children and their deadlines, in a file that keeper and workers map into memory.

A worker writes its job's deadline here at the cost of no system call, and the keeper reads it
even while that worker hangs. If the whole node dies, recovery reads here whom to end.
"""

import mmap
import os

from fusee.system.clock import ticks
from fusee.system.processes import identity
from fusee.system.processes.tree import Tree

SLOTS = 1024
KEY_LENGTH = 20
_WIDTH = 16  # numbers in a slot

# A slot's fields. Slot 0 is the keeper's.
SERIAL, PID, STARTED = range(3)
JOB, SINCE = 3, 4  # the job that runs now, and its start on the process clock
DEADLINE, STALLS, LENGTH, GRACE = range(5, 9)  # on the job clock; of which kind; how long; grace
CULPRIT = 9  # the job that the deadline is about, where that is not JOB
LOCK_ENDS = 10  # when a lock across machines runs out, on the lease clock
FROZEN, DRAINING = 14, 15  # in slot 0: microseconds that jobs have been frozen; a flag


def marker(key: str, serial: int) -> str:
    return f"{key}.{serial:010d}"  # of fixed width: a forked worker writes it over its parent's


def keyless_marker(serial: int) -> str:
    """For the keeper and the fork server, which start before the node's key is known."""
    return marker("0" * KEY_LENGTH, serial)


class Ledger:
    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "r+b") as file:
            self._numbers = memoryview(mmap.mmap(file.fileno(), SLOTS * _WIDTH * 8)).cast("d")
        self.keeper = self.slot(0)

    def slot(self, index: int) -> "memoryview[float]":
        return self._numbers[index * _WIDTH : (index + 1) * _WIDTH]


def create(path: str) -> None:
    """Written out in full, since a full disk answers a write to a mapped hole with SIGBUS."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(bytes(SLOTS * _WIDTH * 8))


def job_clock(keeper: "memoryview[float]") -> float:
    """The slice clock, less the time that the node's jobs have spent frozen."""
    return ticks() - keeper[FROZEN]


def set_deadline(
    slot: "memoryview[float]", deadline: float, stalls: bool, length: float, grace: float
) -> None:
    slot[STALLS], slot[LENGTH], slot[GRACE] = stalls, length, grace
    slot[DEADLINE] = deadline


def private_slot() -> "memoryview[float]":
    """A slot that no keeper reads, for a job that runs in its caller's process."""
    return memoryview(bytearray(_WIDTH * 8)).cast("d")


def enter(slot: "memoryview[float]", pid: int) -> None:
    slot[STARTED] = identity.start_time(pid)
    slot[PID] = pid


def clear(slot: "memoryview[float]") -> None:
    slot[:] = private_slot()


def tree_of(key: str, slot: "memoryview[float]") -> Tree:
    return Tree(int(slot[PID]), slot[STARTED], marker(key, int(slot[SERIAL])), slot[SINCE])


def recorded(key: str, path: str) -> tuple[Tree, list[Tree]]:
    """The keeper, and each child's tree."""
    with open(path, "rb") as file:
        numbers = memoryview(file.read().ljust(SLOTS * _WIDTH * 8, b"\0")).cast("d")
    keeper, *slots = (numbers[at : at + _WIDTH] for at in range(0, len(numbers), _WIDTH))
    own = Tree(int(keeper[PID]), keeper[STARTED], keyless_marker(int(keeper[SERIAL])))
    return own, [tree_of(key, slot) for slot in slots if slot[SERIAL]]
