"""Lends connections to threads, and lets none of them cross a fork.

A pool with a limit lends only that many at once, and other threads wait in the order of their
arrival. A thread that holds a connection already never waits, since it could be waiting for itself.

In a worker, a new connection to the node's server also needs one of that node's tickets.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable

from fusee.errors import DatabaseUnavailable
from fusee.store.db.dialects.base import Session
from fusee.system.files import tickets

SERVER_CONNECTIONS = 4  # a server allows about a hundred, for all processes on all machines
_MOST_IDLE_WITHOUT_LIMIT = 8

_pools: "weakref.WeakSet[Sessions]" = weakref.WeakSet()
_guard = threading.RLock()  # one for all pools, since a fork waits for all
_fork_changed = threading.Condition(_guard)  # a fork may be able to start, or has ended
_borrowers: list[int] = []  # the thread of each connection that is in use, from any pool
_forking: list[int] = []  # the threads that are about to fork
_ticket_of: dict[Session, tickets.Ticket] = {}


class Sessions:
    def __init__(
        self, connect: Callable[[], Session], address: str, *, limit: int | None, patience: float
    ) -> None:
        """A thread waits while the line moves, and for `patience` seconds once it has stopped."""
        self._connect = connect
        self._address = address
        self._limit = limit
        self._patience = patience
        self._idle: list[Session] = []
        self._lent = 0
        self._line: dict[int, threading.Condition] = {}  # by thread, the first to arrive first
        self._line_moved = 0.0  # when a working connection last came back while threads waited
        with _guard:
            _pools.add(self)
        weakref.finalize(self, _close_all, self._idle)

    def take(self) -> Session:
        me = threading.get_ident()
        with _guard:
            must_wait = self._line or _forking or self._is_full()
            # A thread that is in line already has come here again from a signal handler.
            if must_wait and me not in _borrowers and me not in self._line:
                self._wait_in_line(me)
            is_nested = me in _borrowers
            _borrowers.append(me)
            self._lent += 1
            session = self._idle.pop() if self._idle else None
        try:
            if session is not None and not session.usable():
                _close(session)
                session = None
            return session or self._open(is_nested=is_nested)
        except BaseException:
            self.give(None)
            raise

    def _open(self, *, is_nested: bool) -> Session:
        node_tickets = tickets.by_database.get(self._address)
        if node_tickets is None or is_nested:
            return self._connect()
        ticket = node_tickets.take()
        try:
            session = self._connect()
        except BaseException:
            ticket.give_back()
            raise
        _ticket_of[session] = ticket
        return session

    def discard(self, session: Session) -> None:
        """Ends the loan of a connection that must not be used again."""
        _close(session)
        self.give(None)

    def give(self, session: Session | None) -> None:
        """Ends a loan. None stands for a connection that was closed, or could not be opened."""
        with _guard:
            _borrowers.remove(threading.get_ident())
            self._lent -= 1
            if session is not None:
                self._keep_or_close(session)
            if self._line:
                if session is not None:
                    self._line_moved = time.monotonic()
                self._wake_first_in_line()
            if _forking:
                _fork_changed.notify_all()

    def close(self) -> None:
        with _guard:
            _close_all(self._idle)

    def can_keep_connection(self) -> bool:
        """False if each use would have to connect anew, for want of a lasting ticket."""
        node_tickets = tickets.by_database.get(self._address)
        return node_tickets is None or bool(self._idle) or node_tickets.has_free_lasting_ticket()

    def _is_full(self) -> bool:
        return self._limit is not None and self._lent >= self._limit

    def _keep_or_close(self, session: Session) -> None:
        has_room = len(self._idle) < (self._limit or _MOST_IDLE_WITHOUT_LIMIT)
        if has_room and self._may_keep(session):
            self._idle.append(session)
        else:
            _close(session)

    def _may_keep(self, session: Session) -> bool:
        if self._address not in tickets.by_database:
            return True
        ticket = _ticket_of.get(session)
        return ticket is not None and ticket.is_lasting

    def _wait_in_line(self, me: int) -> None:
        arrived = time.monotonic()
        turn = self._line[me] = threading.Condition(_guard)
        try:
            while _forking or self._is_full() or next(iter(self._line)) != me:
                left = max(arrived, self._line_moved) + self._patience - time.monotonic()
                if left <= 0 and self._is_full():
                    raise DatabaseUnavailable(
                        f"All {self._limit} of this process's connections to the database have "
                        f"been in use for {self._patience:g} s, so nothing was stored. The server "
                        "cannot be reached, or a long transaction is holding them up."
                    )
                turn.wait(left if left > 0 else self._patience)
        finally:
            del self._line[me]
            self._wake_first_in_line()

    def _wake_first_in_line(self) -> None:
        if self._line:
            next(iter(self._line.values())).notify()


def _close(session: Session) -> None:
    try:
        session.close()
    finally:
        if ticket := _ticket_of.pop(session, None):
            ticket.give_back()


def _close_all(sessions: list[Session]) -> None:
    while sessions:
        _close(sessions.pop())


def _before_fork() -> None:
    """With SQLite, even a child's new connection is unsafe if the parent had one open."""
    _guard.acquire()
    _forking.append(threading.get_ident())
    _fork_changed.wait_for(lambda: all(thread in _forking for thread in _borrowers))
    for pool in _pools:
        pool.close()


def _after_fork_in_parent() -> None:
    _forking.remove(threading.get_ident())
    _fork_changed.notify_all()
    for pool in _pools:
        pool._wake_first_in_line()
    _guard.release()


def _after_fork_in_child() -> None:
    """Only the thread that forked lives on here."""
    global _guard, _fork_changed
    _guard = threading.RLock()
    _fork_changed = threading.Condition(_guard)
    _forking.clear()
    _ticket_of.clear()
    _borrowers[:] = [thread for thread in _borrowers if thread == threading.get_ident()]
    for pool in _pools:
        pool._line.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
