"""Bounds the connections that the workers of one node have to its database server.

A connection needs a ticket, which is a lock on one of the node's files, so the kernel takes back
the tickets of a worker that dies. A worker may go on to compute for an hour with a connection lying
idle, and nobody could make it give that up. So only some tickets let their holder keep a
connection. The others are for one use, and thus come free soon whatever the jobs do.
"""

import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from fusee.errors import DatabaseUnavailable
from fusee.system.files import access, filelock

_LASTING = 8
_FOR_ONE_USE = 5
_FOR_URGENT_USE = 3
_COUNT = _LASTING + _FOR_ONE_USE + _FOR_URGENT_USE
FOR_THREADS = 64
_LASTING_FOR_THREADS = 16
_THREAD_PAUSE = 0.005
_THREAD_CHECK = 0.2
_LONGEST_WAIT = 60.0  # seconds
_LONGEST_PAUSE = 0.05

# Set by a thread that renews a lease, which a crowd of readers must not hold up.
is_urgent = ContextVar("fusee_urgent_connection", default=False)


class Ticket:
    def __init__(self, fd: int, *, is_lasting: bool) -> None:
        self.is_lasting = is_lasting
        self._fd = fd
        self._held = threading.Lock()  # the file's lock does not keep out our own threads

    def try_take(self) -> bool:
        if not self._held.acquire(blocking=False):
            return False
        is_taken = False
        try:
            is_taken = filelock.try_lock(self._fd)
        finally:
            if not is_taken:
                self.give_back()
        return is_taken

    def give_back(self) -> None:
        filelock.unlock(self._fd)
        self._held.release()

    def close(self) -> None:
        os.close(self._fd)


class Tickets:
    """One worker's view. It opens the files at once, since a job may later give up its rights."""

    def __init__(self, ledger: str) -> None:
        self._tickets = _open(files_beside(ledger)[:_COUNT], _LASTING)

    def take(self) -> Ticket:
        """A lasting one if there is any."""
        allowed = self._tickets if is_urgent.get() else self._tickets[:-_FOR_URGENT_USE]
        give_up_at = time.monotonic() + _LONGEST_WAIT
        while (ticket := _first_free(allowed)) is None:
            if time.monotonic() > give_up_at:
                raise DatabaseUnavailable(
                    "All the connections to the database that this node's jobs share have been in "
                    f"use for {_LONGEST_WAIT:g} s, so nothing was stored. The server cannot be "
                    "reached, or a long transaction is holding them up."
                )
            # The pause does not grow, since then whoever had waited longest would try least often.
            time.sleep(random.uniform(0, _LONGEST_PAUSE))
        return ticket

    def has_free_lasting_ticket(self) -> bool:
        if free := _first_free(self._tickets[:_LASTING]):
            free.give_back()
        return free is not None

    def close(self) -> None:
        for ticket in self._tickets:
            ticket.close()


class ThreadTickets:
    """For the app's own connections, of which each of a worker's threads may want one."""

    def __init__(self, ledger: str) -> None:
        self._tickets = _open(files_beside(ledger)[_COUNT:], _LASTING_FOR_THREADS)
        self._turn = threading.Lock()  # Hundreds of threads may wait, and only one of them polls.

    def take(self, check: Callable[[], None]) -> Ticket:
        """Waits until it has one, or until `check` raises."""
        while not self._turn.acquire(timeout=_THREAD_CHECK):
            check()
        try:
            while (ticket := _first_free(self._tickets)) is None:
                check()
                time.sleep(_THREAD_PAUSE)
            return ticket
        finally:
            self._turn.release()


def _open(paths: list[str], lasting: int) -> list[Ticket]:
    return [
        Ticket(access.open_side_file(path, os.path.dirname(path)), is_lasting=number < lasting)
        for number, path in enumerate(paths)
    ]


def _first_free(tickets: Sequence[Ticket]) -> Ticket | None:
    return next((ticket for ticket in tickets if ticket.try_take()), None)


def files_beside(ledger: str) -> list[str]:
    """The ticket files of the node that has this ledger."""
    return [f"{ledger}.ticket-{number}" for number in range(_COUNT + FOR_THREADS)]


by_database: dict[str, Tickets] = {}  # in a worker: its node's, under the server's URL
