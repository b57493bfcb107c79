"""What PostgreSQL and MySQL share."""

import contextlib
import zlib
from collections.abc import Callable

from fusee.errors import CommitUnknown, DatabaseError, DatabaseUnavailable
from fusee.model.addresses import without_password
from fusee.model.text import first_line
from fusee.store.db.dialects.base import Conflict, Session
from fusee.store.db.dialects.dialect import Dialect
from fusee.system.files import access

CONNECT_TIMEOUT = 5


class Server(Dialect):
    def __init__(self, url: str, durable: bool) -> None:
        super().__init__(durable)
        self.url = url
        self.shown = without_password(url)
        self._folder: str | None = None

    def run_folder(self) -> str:
        if self._folder is None:
            self._folder = access.state_folder(f"{zlib.crc32(self.shown.encode()):08x}")
        return self._folder

    def unreachable(self, cause: object) -> DatabaseUnavailable:
        return DatabaseUnavailable(
            f"{self.shown} cannot be reached: {first_line(str(cause).strip())}. "
            "Check the URL, and that the server is up."
        )

    def refused(self, cause: object) -> DatabaseError:
        return DatabaseError(
            f"{self.shown} refused the connection: {first_line(str(cause).strip())}. "
            "Check the URL's user, password and database, which must exist."
        )

    def commit_unknown(self, cause: object) -> CommitUnknown:
        return CommitUnknown(
            f"The connection to {self.shown} broke during a commit "
            f"({first_line(str(cause).strip())}), so the change may or may not be stored. "
            "With unique= it is safe to enqueue again."
        )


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
