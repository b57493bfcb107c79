"""The ledger: a table of a node's children and their deadlines, in memory that they all share.

The keeper and the workers map the same file. A worker writes its job's deadline there without a
system call, and the keeper can read it even while that worker hangs. If the whole node dies, the
next one reads from the file which processes to end.

Each child has one slot, which is a row of floats. The constants below index such a row. They are
not attributes, because a worker writes several of them for every job and indexing is the fastest.
"""

import mmap
import os
from enum import IntEnum

from fusee.system.clock import ticks
from fusee.system.processes import identity
from fusee.system.processes.tree import Tree

SLOTS = 1024
KEY_LENGTH = 20
_FIELDS_PER_SLOT = 16
_SLOT_SIZE = _FIELDS_PER_SLOT * 8
_FILE_SIZE = SLOTS * _SLOT_SIZE

SERIAL = 0  # The number that the supervisor gave this child, or 0 if the slot is free.
PID = 1
STARTED = 2  # When the process started, on the process clock.
JOB = 3  # The id of the job that runs now, or 0.
SINCE = 4  # When that job started, on the process clock.
DEADLINE = 5  # When the job must be ended, on the job clock, or 0.
STALLS = 6  # 1 if the deadline is for a missing heartbeat, and 0 if it is the timeout.
LENGTH = 7  # The seconds that the deadline allowed, for the error message.
GRACE = 8  # The seconds between TERM and KILL.
CULPRIT = 9  # The job that the deadline is about, if that is not JOB.
LOCK_ENDS = 10  # When a cluster lock that the job holds runs out, on the lease clock, or 0.
STEP_ENDS = 11  # When the async job that executes now must yield its loop, on the job clock, or 0.
CONCURRENT = 12  # 1 while the worker runs async or threaded jobs, which JOB may not name.
REPRIEVE = 13  # A `Reprieve`.

# Slot 0 is the keeper's own, and has two more fields.
FROZEN = 14  # The microseconds for which the node's jobs have been frozen so far.
DRAINING = 15  # 1 once the node has begun to stop.

NO_JOB_STARTED = float("inf")  # This is SINCE between jobs.


class Reprieve(IntEnum):
    """How a keeper and a worker agree that the worker may live on after its job was ended.

    They write in turn. Only the keeper can decide, since it may be about to send KILL.
    """

    NONE = 0  # It is not offered, or it was refused.
    OFFERED_AT_DEADLINE = 1
    OFFERED_AT_CANCEL = 2
    ASKED = 3  # The job has unwound, and nothing of it runs in the worker.
    GRANTED = 4


def marker(key: str, serial: int) -> str:
    """It has a fixed width, since a forked worker writes it over that of its parent."""
    return f"{key}.{serial:010d}"


def keyless_marker(serial: int) -> str:
    """The marker of the keeper or the fork server, which start before the node's key is known."""
    return marker("0" * KEY_LENGTH, serial)


class Ledger:
    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "r+b") as file:
            self._numbers = memoryview(mmap.mmap(file.fileno(), _FILE_SIZE)).cast("d")
        self.keeper = self.slot(0)

    def slot(self, index: int) -> "memoryview[float]":
        return _slot(self._numbers, index)


def _slot(numbers: "memoryview[float]", index: int) -> "memoryview[float]":
    return numbers[index * _FIELDS_PER_SLOT : (index + 1) * _FIELDS_PER_SLOT]


def create(path: str) -> None:
    """Writes every byte, since on a full disk a write to a hole in a mapped file raises SIGBUS."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(bytes(_FILE_SIZE))


def job_clock(keeper: "memoryview[float]") -> float:
    """The time in `ticks`, less the time that the node's jobs have spent frozen."""
    return ticks() - keeper[FROZEN]


def set_deadline(
    slot: "memoryview[float]", deadline: float, stalls: bool, length: float, grace: float
) -> None:
    slot[STALLS] = stalls
    slot[LENGTH] = length
    slot[GRACE] = grace
    slot[DEADLINE] = deadline  # This comes last, since the keeper may act on it at once.


def private_slot() -> "memoryview[float]":
    """A slot that no keeper reads, for a job that runs in its caller's process."""
    return memoryview(bytearray(_SLOT_SIZE)).cast("d")


def enter(slot: "memoryview[float]", pid: int) -> None:
    """Records which process has the slot."""
    slot[STARTED] = identity.start_time(pid)
    slot[PID] = pid


def clear(slot: "memoryview[float]") -> None:
    slot[:] = private_slot()


def tree_of(key: str, slot: "memoryview[float]") -> Tree:
    return Tree(
        pid=int(slot[PID]),
        started=slot[STARTED],
        marker=marker(key, int(slot[SERIAL])),
        since=slot[SINCE],
    )


def recorded(key: str, path: str) -> tuple[Tree, list[Tree]]:
    """Reads another node's ledger, and returns its keeper's tree and those of its children."""
    with open(path, "rb") as file:
        numbers = memoryview(file.read().ljust(_FILE_SIZE, b"\0")).cast("d")
    keeper, *slots = (_slot(numbers, index) for index in range(SLOTS))
    keeper_tree = Tree(
        pid=int(keeper[PID]),
        started=keeper[STARTED],
        marker=keyless_marker(int(keeper[SERIAL])),
    )
    return keeper_tree, [tree_of(key, slot) for slot in slots if slot[SERIAL]]
