"""Migrates a SQLite file inside a caller's transaction.

The caller may hold the file's one write lock, so no connection of ours could do it.
"""

import contextlib
import sqlite3
from typing import cast

from fusee.errors import DatabaseError
from fusee.store.db import migrations
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.sqlite import SQLiteSession


def migrate(db: Session) -> None:
    """All or nothing, even if the caller catches the error and commits."""
    connection = cast(SQLiteSession, db).connection
    text_factory = connection.text_factory
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    db.execute("SAVEPOINT fusee_migration")
    try:
        migrations.migrate(db)
    except BaseException as error:
        with contextlib.suppress(sqlite3.Error):  # some errors end the whole transaction
            db.execute("ROLLBACK TO fusee_migration")
            db.execute("RELEASE fusee_migration")
        if not isinstance(error, sqlite3.Error):
            raise
        raise DatabaseError(
            f"Fusee's tables in {db.dialect.shown} cannot be set up or upgraded inside your "
            f"transaction ({error}). Run `fusee migrate` first."
        ) from None
    finally:
        connection.text_factory = text_factory
    db.execute("RELEASE fusee_migration")
