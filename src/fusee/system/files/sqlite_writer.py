"""Tells whether the caller's own transaction holds a SQLite file's one write lock.

A write on any other connection would then wait for a commit that cannot come.
"""

import contextlib
import gc
import os
import sqlite3
import threading

SUSPICIOUS_WAIT = 1.0  # seconds after which a blocked write looks for such a transaction


def is_held_by(connection: sqlite3.Connection, path: str) -> bool:
    """SQLite has no call that says so. But then a write succeeds there, and on no other."""
    try:
        if not (connection.in_transaction and _leads_to(connection, path) and _is_busy(path)):
            return False
        timeout = _value(connection, "PRAGMA busy_timeout")
        connection.execute("PRAGMA busy_timeout = 0")
        try:
            connection.execute(f"PRAGMA user_version = {_value(connection, 'PRAGMA user_version')}")
        finally:
            connection.execute(f"PRAGMA busy_timeout = {timeout}")
    except sqlite3.Error:
        return False
    return True


def is_held_by_this_thread(path: str) -> bool:
    """Nothing lists a process's connections, so this searches all its objects, which is slow."""
    found = [one for one in gc.get_objects() if issubclass(type(one), sqlite3.Connection)]
    return any(_belongs_to_this_thread(one) and is_held_by(one, path) for one in found)


def refusal(path: str) -> str:
    return (
        f"Your own open transaction holds the write lock of {path}, so this would wait for ever. "
        "Nothing was stored. Commit first, or let Fusee join the transaction: an enqueue takes "
        "connection=, and all else but a step joins the default that App(connection=) gives."
    )


def _belongs_to_this_thread(connection: sqlite3.Connection) -> bool:
    """A connection that any thread may use could be another's, unless there is no other."""
    if not (_is_usable(connection) and connection.in_transaction):
        return False
    if threading.active_count() == 1:
        return True
    from concurrent.futures import ThreadPoolExecutor  # It would slow down every start.

    with ThreadPoolExecutor(1) as elsewhere:
        return not elsewhere.submit(_is_usable, connection).result()


def _is_usable(connection: sqlite3.Connection) -> bool:
    try:
        sqlite3.Connection.cursor(connection)
    except sqlite3.ProgrammingError:  # It is closed, or bound to another thread.
        return False
    return True


def _leads_to(connection: sqlite3.Connection, path: str) -> bool:
    sql = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"
    file = _value(connection, sql)
    return isinstance(file, bytes) and os.path.realpath(os.fsdecode(file)) == os.path.realpath(path)


def _is_busy(path: str) -> bool:
    with contextlib.closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as probe:
        try:
            probe.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


def _value(connection: sqlite3.Connection, sql: str) -> object:
    cursor = connection.cursor()
    cursor.row_factory = None
    return cursor.execute(sql).fetchall()[0][0]
