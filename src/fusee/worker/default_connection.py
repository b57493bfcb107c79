"""Ends the transactions that a job has enqueued into through `App(connection=)` and left open.

In a request, the framework or the view commits that connection. In a job nobody else would, so
the new jobs would be lost, or be committed by whichever job the worker ran next.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from fusee.model.calls.awaiting import is_pending

# What SQLAlchemy, psycopg and Django set inside a `with` block that ends its own transaction.
_IN_BLOCK = ("_trans_context_manager", "_num_transactions", "in_atomic_block")


class _Joined(NamedTuple):
    connection: Any
    default: Callable[[], Any]  # It gave the connection.
    transaction: object  # Only a SQLAlchemy session has an object for it.

    def is_the_default_here(self) -> bool:
        """A default may depend on the thread, the task or a context that has since been left."""
        try:
            return _unscoped(self.default()) is self.connection
        except Exception:
            return False

    def is_left_open(self) -> bool:
        plain = _synchronous(self.connection)
        if any(getattr(plain, name, None) for name in _IN_BLOCK):
            return False  # The `with` block of a hook, or of drain()'s caller, will end it.
        if self.transaction:
            return plain.get_transaction() is self.transaction
        # The job may have given it back to a pool, and then it is somebody else's.
        return hasattr(plain, "commit") and self.is_the_default_here() and not _is_closed(plain)


_of_running_jobs: set["Transactions"] = set()


class Transactions:
    """Those of one attempt. Where a method yields, the driver is async and that must be awaited."""

    def __init__(self) -> None:
        self._joined: dict[int, _Joined] = {}

    def add(self, given: Any, default: Callable[[], Any]) -> None:
        _of_running_jobs.add(self)
        connection = _unscoped(given)
        plain, transaction = _synchronous(connection), None
        if hasattr(plain, "get_bind"):
            transaction = plain.get_transaction() or plain.begin()  # as the enqueue would
        self._joined[id(connection)] = _Joined(connection, default, transaction)

    def commit(self, *, only_here: bool = False) -> Iterator[Awaitable[Any]]:
        """`only_here` spares those of the job's other threads and tasks."""
        for key, joined in list(self._joined.items()):
            if only_here and not joined.is_the_default_here():
                continue
            if joined.is_left_open() and is_pending(work := joined.connection.commit()):
                yield work
            self._joined.pop(key, None)

    def close(self) -> Iterator[Awaitable[Any]]:
        """Rolls back what is not committed. Async jobs may share a connection, and then not."""
        _of_running_jobs.discard(self)
        for key, joined in self._joined.items():
            if any(key in other._joined for other in _of_running_jobs.copy()):
                continue
            with contextlib.suppress(Exception):  # The job's own error says more.
                if joined.is_left_open() and is_pending(work := joined.connection.rollback()):
                    yield _quietly(work)


async def _quietly(work: Awaitable[Any]) -> None:
    with contextlib.suppress(Exception):
        await work


def _unscoped(given: Any) -> Any:
    """A scoped session stands for another session in each thread or task."""
    return given() if hasattr(given, "session_factory") else given


def _synchronous(connection: Any) -> Any:
    """What SQLAlchemy's async session or connection wraps."""
    for name in "sync_session", "sync_connection":
        if hasattr(connection, name):
            return getattr(connection, name)
    return connection


def _is_closed(connection: Any) -> bool:
    """Each driver says it in its own way."""
    try:
        getattr(connection, "in_transaction", None)
    except Exception:  # sqlite3 and aiosqlite
        return True
    if hasattr(connection, "is_connected"):  # mysql-connector-python
        return not connection.is_connected()
    is_open = getattr(connection, "open", True) and getattr(connection, "connected", True)
    return bool(getattr(connection, "closed", False)) or not is_open
