"""Tells what an error from SQLite, or from the files around it, means."""

import sqlite3

from fusee.errors import DatabaseError, DatabaseUnavailable, DataRefused
from fusee.store.db import moved
from fusee.store.db.dialects.rows import invalid_text
from fusee.system.files import access

# The driver raises the last two itself, for a value that it cannot pass on.
STATEMENT_ERRORS = (sqlite3.Error, UnicodeEncodeError, OverflowError)

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_BAD_VALUE = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH)
_FORBIDDEN = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM)
_SHORTAGES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


def explain(error: Exception, path: str) -> DatabaseError:
    extended_code = getattr(error, "sqlite_errorcode", 0)
    code = extended_code & 0xFF  # the low byte is the primary code
    if isinstance(error, UnicodeEncodeError):
        return invalid_text(error)
    is_bad_value = code in _BAD_VALUE and not str(error).startswith(moved.BEGINNING)
    if is_bad_value or isinstance(error, OverflowError):
        return DataRefused(f"{path} refused a change: {error}.")
    if is_busy(error):
        return busy(path)
    if code == sqlite3.SQLITE_NOTADB:
        return DatabaseError(f"{path} is not a SQLite database; give another path.")
    if code == sqlite3.SQLITE_CORRUPT:
        return DatabaseError(
            f"{path} is damaged ({error}). Restore a backup, or save what is left with the "
            "sqlite3 program's .recover command."
        )
    if code in _FORBIDDEN or isinstance(error, PermissionError):
        return DatabaseError(
            f"{path} cannot be written ({error}). This user needs to write the file, its folder, "
            f"any -wal and -shm files beside it, and the folder {path}-run with all that is in it."
        )
    if code in _SHORTAGES or access.is_shortage(error):
        return DatabaseUnavailable(
            f"{path} cannot be used now ({error}). Check the free disk space, the limit on open "
            "files, and that this user may write the file and its folder."
        )
    return DatabaseError(f"{path}: {error}")


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _BUSY


def is_undecodable_row(error: Exception) -> bool:
    """It is the one OperationalError that comes from the driver, and so has no code of SQLite's."""
    return isinstance(error, sqlite3.OperationalError) and not hasattr(error, "sqlite_errorcode")


def busy(path: str) -> DatabaseError:
    return DatabaseUnavailable(
        f"Another connection has kept {path} busy for too long, so nothing was stored. "
        "If it is your own open transaction, pass it as connection=."
    )
