"""Copies a SQLite store while nodes run on it."""

import contextlib
import os
import sqlite3

from fusee.errors import DatabaseError, UsageError
from fusee.store.database import Database
from fusee.system.files import access


def backup(database: Database, path: str, *, replace: bool = False) -> int:
    """Returns the copy's size. It appears under its name whole and checked, or not at all."""
    if database.dialect.is_server:
        raise UsageError(f"{database.shown} is on a server; use pg_dump or mysqldump for it.")
    _check_destination(os.path.realpath(database.address), path, replace=replace)
    draft = os.path.abspath(f"{path}.{os.urandom(4).hex()}.part")
    # Our usual connections upgrade the tables, and a backup is what one makes before an upgrade.
    source = database.dialect.connect(create=False, patience=database.patience, lease=0)
    try:
        if not source.has_table("fusee_meta"):
            raise DatabaseError(f"{database.shown} has no Fusee tables; check its path.")
        access.create_private(draft)
        # This takes one snapshot, and no writer waits. A file copy would miss what is in the WAL.
        source.execute("VACUUM INTO ?", draft)
        with contextlib.closing(sqlite3.connect(draft)) as copy:
            [verdict] = copy.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise DatabaseError(f"The copy of {database.shown} is damaged: {verdict}")
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
    finally:
        source.close()
        with contextlib.suppress(OSError):
            os.unlink(draft)
    return os.path.getsize(path)


def _check_destination(store: str, path: str, *, replace: bool) -> None:
    if os.path.isdir(path):
        raise UsageError(f"{path} is a folder; give the path of the file to make.")
    if os.path.realpath(path) in (store, f"{store}-wal", f"{store}-shm"):
        raise UsageError(f"{path} is the database itself; give another path.")
    if os.path.exists(f"{path}-wal"):  # SQLite would apply that log to the new file.
        raise UsageError(
            f"{path} is a database in use, since {path}-wal exists; give another path."
        )
    if os.path.lexists(path) and not replace:
        raise UsageError(f"{path} exists; give another path, or pass --force to replace it.")
