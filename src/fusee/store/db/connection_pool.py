"""Lends connections to threads, and lets none of them cross a fork."""

import os
import threading
import weakref
from collections.abc import Callable

from fusee.store.db.dialects.base import Session

_MOST = 8
_pools: "weakref.WeakSet[Sessions]" = weakref.WeakSet()
_guard = threading.RLock()  # one for all pools, since a fork waits for all
_change = threading.Condition(_guard)
_lent: list[int] = []  # the thread of each connection that is in use
_forks: list[None] = []


class Sessions:
    def __init__(self, connect: Callable[[], Session]) -> None:
        self._connect = connect
        self._idle: list[Session] = []
        with _guard:
            _pools.add(self)
        weakref.finalize(self, _close, self._idle)

    def take(self) -> Session:
        me = threading.get_ident()
        with _guard:
            while _forks and me not in _lent:
                _change.wait()
            _lent.append(me)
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
        with _guard:
            if session is not None and len(self._idle) < _MOST:
                self._idle.append(session)
            elif session is not None:
                session.close()
            _lent.remove(threading.get_ident())
            if _forks:
                _change.notify_all()

    def close(self) -> None:
        with _guard:
            _close(self._idle)


def _close(sessions: list[Session]) -> None:
    while sessions:
        sessions.pop().close()


def _before_fork() -> None:
    """With SQLite, even a child's new connection is unsafe if the parent had one open."""
    me = threading.get_ident()
    _guard.acquire()
    _forks.append(None)
    _change.wait_for(lambda: all(thread == me for thread in _lent))
    for pool in _pools:
        pool.close()


def _after_fork_in_parent() -> None:
    _forks.pop()
    _change.notify_all()
    _guard.release()


def _after_fork_in_child() -> None:
    global _guard, _change
    _forks.clear()
    _guard = threading.RLock()
    _change = threading.Condition(_guard)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
