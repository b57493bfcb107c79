"""Finds the driver's connection inside what a caller passes as `connection=`."""

from functools import lru_cache
from typing import Any

from fusee.errors import UsageError


def is_async(given: Any) -> bool:
    return _is_async_class(given.__class__)


@lru_cache(maxsize=64)
def _is_async_class(kind: type) -> bool:
    """Also refuses a pool, on which each statement would commit by itself."""
    if any(hasattr(kind, name) for name in ("acquire", "getconn", "raw_connection")):
        raise UsageError(
            f"connection is a {kind.__module__}.{kind.__name__}, which is a pool and has no "
            "transaction. Pass the connection or session that your transaction is on, or leave "
            "connection out."
        )
    marks = ("run_sync", "__aenter__", "fetchval")  # of SQLAlchemy, most drivers and asyncpg
    return any(hasattr(kind, name) for name in marks) or kind.__name__ == "async_scoped_session"


def connection_in_use(given: Any) -> Any:
    """Like `driver_connection`, but None where that would begin a transaction or be async."""
    if is_async(given):
        return None
    if hasattr(given, "session_factory"):  # a scoped session
        given = given()
    if callable(getattr(given, "in_transaction", None)) and not given.in_transaction():
        return None
    return driver_connection(given)


def driver_connection(given: Any) -> Any:
    if hasattr(type(given), "stands_for"):
        return given
    if is_async(given):
        raise UsageError(
            f"connection is an asynchronous {type(given).__name__}; use the async form, "
            "as `await task.aenqueue(...)`."
        )
    if hasattr(given, "ensure_connection"):  # Django
        given.ensure_connection()
        return given.connection
    if hasattr(given, "get_bind"):  # a SQLAlchemy session
        given = given.connection()
    if hasattr(given, "exec_driver_sql"):  # a SQLAlchemy connection
        if not given.in_transaction():
            given.begin()  # or its commit() would see nothing to commit
        given = given.connection
    return getattr(given, "dbapi_connection", given)  # inside SQLAlchemy's pool wrapper
