"""Finds the driver's connection inside what a caller passes as `connection=`."""

from collections.abc import Callable
from typing import Any, TypeVar

from fusee.errors import UsageError

T = TypeVar("T")


def is_async(given: Any) -> bool:
    return hasattr(given, "run_sync") or hasattr(given, "__aenter__") or _is_scoped_async(given)


def _is_scoped_async(given: Any) -> bool:
    return type(given).__name__ == "async_scoped_session"


def driver_connection(given: Any) -> Any:
    if is_async(given):
        raise UsageError(
            f"connection is an asynchronous {type(given).__name__}; use `await task.aenqueue(...)`."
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


async def through_async(given: Any, work: Callable[[Any], T]) -> T:
    """Runs `work` in a thread, with a stand-in that hands each statement to the event loop."""
    import asyncio

    if hasattr(given, "get_bind"):  # a SQLAlchemy session
        given = await given.connection()
    if hasattr(given, "get_raw_connection"):  # a SQLAlchemy connection
        if not given.in_transaction():
            await given.begin()
        given = (await given.get_raw_connection()).driver_connection
    if not hasattr(given, "pgconn"):
        kind = f"{type(given).__module__}.{type(given).__name__}"
        raise UsageError(
            f"connection leads to a {kind}, and the only asynchronous driver that Fusee joins is "
            "psycopg (postgresql+psycopg:// in SQLAlchemy). Use that, or enqueue after the commit."
        )
    from fusee.store.db.bridge import Bridge  # which imports psycopg

    bridge = Bridge(given, asyncio.get_running_loop())
    try:
        return await asyncio.to_thread(work, bridge)
    finally:
        bridge.abandoned = True
