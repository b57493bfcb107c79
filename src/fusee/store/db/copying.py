"""Copies every table of a SQLite store into an empty server database."""

import sqlite3
from collections.abc import Iterator
from typing import Any, cast

from fusee.errors import DatabaseError, DatabaseUnavailable, FuseeError
from fusee.store.db import migrations, schema
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import Row
from fusee.store.db.dialects.sqlite import SQLiteSession
from fusee.store.db.schema import Table

_ROWS, _BYTES = 2000, 1 << 22  # in memory at a time


def check_empty(target: Session) -> None:
    for table in schema.DATA_TABLES:
        if target.query(f"SELECT 1 FROM {table.name} LIMIT 1"):
            raise FuseeError(
                f"{target.dialect.shown} is in use already: {table.name} has rows, and ids would "
                "collide. Copy into a database that no node or producer has used."
            )


def check_format(source: Session) -> None:
    """A newer format may be usable here, but a copy would leave out what it has added."""
    if (version := migrations.version_of(source)) > migrations.current_format():
        raise FuseeError(
            f"{source.dialect.shown} has schema version {version}, and this Fusee can copy only "
            f"version {migrations.current_format()}. Copy it with the newer release."
        )


def reserve_ids(source: Session, target: Session) -> None:
    """Comes before the copy's transaction, which on MySQL it would commit."""
    for table, last in source.query("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
        if table in schema.BY_NAME:
            target.after_copy(table, last)


def copy(source: Session, target: Session) -> dict[str, int]:
    """Runs in one transaction of the target's, so a failure leaves it empty. Counts the rows."""
    target.query("SELECT value FROM fusee_meta WHERE name = 'version' FOR UPDATE")  # one at a time
    check_empty(target)
    counts = dict.fromkeys((table.name for table in schema.DATA_TABLES), 0)
    for table in schema.DATA_TABLES:
        try:
            for rows in _batches(cast(SQLiteSession, source), table):
                target.insert(table.name, list(table.columns), rows)
                target.query("SELECT 1")  # sends it now, so that an error names this table
                counts[table.name] += len(rows)
        except DatabaseUnavailable:
            raise
        except (DatabaseError, sqlite3.Error, UnicodeError) as error:
            raise DatabaseError(
                f"A row of {table.name} cannot be copied ({error}), so nothing was. If another "
                "program inserted it, let a node on the SQLite file fail it first."
            ) from None
    # On SQLite a lock has no lease, and those that are left here are of dead holders.
    target.execute("UPDATE fusee_lock SET expires = 0")
    return counts


def _batches(source: SQLiteSession, table: Table) -> Iterator[list[Row]]:
    names = (
        f"CAST({name} AS TEXT)" if schema.type_of(table.name, name) == "text" else name
        for name in table.columns  # a program may have bound its JSON as bytes
    )
    rows: list[Any] = []
    size = 0
    for row in source.connection.execute(f"SELECT {', '.join(names)} FROM {table.name}"):
        rows.append(row)
        size += sum(len(value) for value in row if type(value) in (str, bytes))
        if len(rows) >= _ROWS or size >= _BYTES:
            yield rows
            rows, size = [], 0
    yield rows
