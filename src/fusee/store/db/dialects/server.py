"""Work that gives way to another transaction's row lock on PostgreSQL and MySQL."""

import contextlib
from collections.abc import Callable

from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.store.db.dialects.base import Conflict, Session

# How to read, set and shorten a connection's wait for a row lock. MySQL 8's least is a second.
_LOCK_WAIT = {
    "postgres": ("SHOW lock_timeout", "SELECT set_config('lock_timeout', ?, true)", "20ms"),
    "mysql": (
        "SELECT @@innodb_lock_wait_timeout",
        "SET innodb_lock_wait_timeout = GREATEST(?, INSTR(VERSION(), 'MariaDB') = 0)",
        0,
    ),
}


def unless_locked(db: Session, work: Callable[[], object]) -> bool:
    """Does `work` inside a transaction; or none of it, if it would wait for another's lock."""
    if not db.dialect.is_server:
        work()
        return True
    read, write, short = _LOCK_WAIT[db.dialect.name]
    usual, done = db.value(read), True
    db.execute("SAVEPOINT brief")
    db.execute(write, short)
    try:
        work()
        db.execute("RELEASE SAVEPOINT brief")  # also sends what the session has held back
    except DatabaseUnavailable as error:
        if isinstance(error, Conflict) or not db.usable():
            raise
        db.execute("ROLLBACK TO SAVEPOINT brief")
        done = False
    finally:
        with contextlib.suppress(DatabaseError):  # the transaction may be over already
            db.execute(write, usual)
    return done
