"""What the store says, read with plain SQL."""

import contextlib
import sqlite3
from collections import namedtuple

from support import sql

_TABLES = {
    "unfinished": ("fusee_job", "id task state attempt owner"),
    "history": ("fusee_history", "id task state attempt error result args"),
    "attempts": ("fusee_attempt", "job number outcome error"),
    "events": ("fusee_event", "subject kind times detail"),
    "owners": ("fusee_owner", "id pid"),
    "schedules": ("fusee_schedule", "name created next_run"),
}
ROWS = {name: namedtuple(name, columns) for name, (_, columns) in _TABLES.items()}
Records = namedtuple("Records", _TABLES)


def connect(url):
    """An autocommit connection, which closes at the end of its `with` block."""
    if "://" in url:
        return sql.connect(url)
    return contextlib.closing(sqlite3.connect(url, timeout=30, isolation_level=None))


@contextlib.contextmanager
def transaction(url):
    """It is committed, unless the block raises or has rolled it back."""
    with connect(url) as connection:
        connection.cursor().execute("BEGIN" if "://" in url else "BEGIN IMMEDIATE")
        yield connection
        connection.commit()


def query(url, statement):
    with connect(url) as connection:
        cursor = connection.cursor()
        cursor.execute(statement)
        return list(cursor.fetchall())


def read(url, name):
    row = ROWS[name]
    found = query(url, f"SELECT {', '.join(row._fields)} FROM {_TABLES[name][0]}")
    return [row(*values) for values in found]


def read_all(url):
    return Records(*(read(url, name) for name in _TABLES))
