"""Lends connections to threads, and lets none of them cross a fork.

A pool with a limit lends only that many at once, and other threads wait in the order of their
arrival. A thread that holds a connection already never waits, since it could be waiting for itself.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable

from fusee.errors import DatabaseUnavailable
from fusee.store.db.dialects.base import Session

SERVER_CONNECTIONS = 4  # a server allows about a hundred, for all processes on all machines
_MOST_IDLE_WITHOUT_LIMIT = 8

_pools: "weakref.WeakSet[Sessions]" = weakref.WeakSet()
_guard = threading.RLock()  # one for all pools, since a fork waits for all
_fork_changed = threading.Condition(_guard)  # a fork may be able to start, or has ended
_borrowers: list[int] = []  # the thread of each connection that is in use, from any pool
_forking: list[int] = []  # the threads that are about to fork


class Sessions:
    def __init__(
        self, connect: Callable[[], Session], *, limit: int | None, patience: float
    ) -> None:
        """A thread waits while the line moves, and for `patience` seconds once it has stopped."""
        self._connect = connect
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
            _borrowers.append(me)
            self._lent += 1
            session = self._idle.pop() if self._idle else None
        try:
            if session is not None and not session.usable():
                session.close()
                session = None
            return session or self._connect()
        except BaseException:
            self.give(None)
            raise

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

    def _is_full(self) -> bool:
        return self._limit is not None and self._lent >= self._limit

    def _keep_or_close(self, session: Session) -> None:
        if len(self._idle) < (self._limit or _MOST_IDLE_WITHOUT_LIMIT):
            self._idle.append(session)
        else:
            session.close()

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


def _close_all(sessions: list[Session]) -> None:
    while sessions:
        sessions.pop().close()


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
    _borrowers[:] = [thread for thread in _borrowers if thread == threading.get_ident()]
    for pool in _pools:
        pool._line.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
