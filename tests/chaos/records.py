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


def query(url, statement):
    if "://" in url:
        return sql.query(url, statement)
    with contextlib.closing(sqlite3.connect(url, timeout=30)) as db:
        return db.execute(statement).fetchall()


def read(url, name):
    row = ROWS[name]
    found = query(url, f"SELECT {', '.join(row._fields)} FROM {_TABLES[name][0]}")
    return [row(*values) for values in found]


def read_all(url):
    return Records(*(read(url, name) for name in _TABLES))
