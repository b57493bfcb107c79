"""Tells what an error from SQLite, or from the files around it, means."""

import sqlite3

from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.system.files import access


def explain(error: Exception, path: str) -> DatabaseError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if isinstance(error, sqlite3.IntegrityError):
        return DatabaseError(f"{path} refused a change: {error}.")
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
        return busy(path)
    if code == sqlite3.SQLITE_NOTADB:
        return DatabaseError(f"{path} is not a SQLite database; give another path.")
    if code == sqlite3.SQLITE_CORRUPT:
        return DatabaseError(
            f"{path} is damaged ({error}). Restore a backup, or save what is left with "
            "the sqlite3 program's .recover command."
        )
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM) or isinstance(error, PermissionError):
        return DatabaseError(
            f"{path} cannot be written ({error}). This user needs to write the file, "
            "its folder, and any -wal and -shm files beside it."
        )
    passing = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
    if code in passing or access.is_shortage(error):
        return DatabaseUnavailable(
            f"{path} cannot be used now ({error}). Check the free disk space, the limit "
            "on open files, and that this user may write the file and its folder."
        )
    return DatabaseError(f"{path}: {error}")


def busy(path: str) -> DatabaseError:
    return DatabaseUnavailable(
        f"Another connection has kept {path} busy for too long, so nothing was stored. "
        "If it is your own open transaction, pass it as connection=."
    )
