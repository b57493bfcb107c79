"""Connecting to SQLite, PostgreSQL and MySQL, and telling what their errors mean."""

import sys
from typing import TYPE_CHECKING

from fusee.errors import UsageError
from fusee.model.text.addresses import MYSQL, POSTGRES, kind_of

if TYPE_CHECKING:
    from fusee.store.db.drivers.driver import Driver


def driver_for(address: str, *, durable: bool) -> "Driver":
    """Imports only the driver that is needed: psycopg alone takes a fifth of a second."""
    kind = kind_of(address)
    try:
        if kind == POSTGRES:
            from fusee.store.db.drivers.postgres.driver import PostgresDriver

            return PostgresDriver(address, durable)
        if kind == MYSQL:
            from fusee.store.db.drivers.mysql.driver import MySQLDriver

            return MySQLDriver(address, durable)
    except ImportError as error:
        driver = "'psycopg[binary]'" if kind == POSTGRES else "'PyMySQL[rsa]'"
        extra = kind
        if kind == POSTGRES and "t" in getattr(sys, "abiflags", ""):
            # psycopg has no binary for a free-threaded Python.
            extra, driver = "postgres-libpq", "psycopg (which needs the system's libpq)"
        raise UsageError(
            f"This database needs a driver that is not installed ({error}). Install Fusee with "
            f"its extra, as in pip install 'fusee[{extra}]', or run: pip install {driver}"
        ) from None
    from fusee.store.db.drivers.sqlite.driver import SQLiteDriver

    return SQLiteDriver(address, durable)
