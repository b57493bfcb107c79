"""Finds the driver's connection inside what a caller passes as `connection=`."""

from typing import Any

from fusee.errors import UsageError


def driver_connection(given: Any) -> Any:
    if hasattr(given, "run_sync") or hasattr(given, "__aenter__"):
        raise UsageError(
            f"connection is an asynchronous {type(given).__name__}, and Fusee joins only "
            "synchronous ones. Enqueue after its commit instead."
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
    return getattr(given, "dbapi_connection", given)
