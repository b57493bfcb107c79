"""Our own connections to MySQL."""

import contextlib
from collections.abc import Sequence
from typing import Any

import pymysql

from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.store.db.dialects.base import Conflict
from fusee.store.db.dialects.mysql import MySQLSession
from fusee.store.db.drivers.server import ServerDriver
from fusee.system.ipc.pipes import wait_for

_GONE = {0, 1053, 1152, 1158, 1159, 1160, 1161, 1290, 1317, 1836, 1927, 4031}  # and all 2xxx
# A lock's timeout, and the ways in which a full disk fails a file or a query's temporary table.
_PASSING = {1205, 1, 3, 126, 1004, 1021, 1026, 1030, 1034, 1114, 1194, 1195, 3675}


class OwnSession(MySQLSession):
    dialect: ServerDriver

    def __init__(
        self, dialect: ServerDriver, connection: Any, patience: float, lease: float
    ) -> None:
        super().__init__(dialect, connection)
        self._in_transaction = False
        settings = [
            f"innodb_lock_wait_timeout = {max(1, int(patience))}",
            "sql_mode = 'STRICT_ALL_TABLES'",
        ]
        if lease:  # frees the row locks of a node that is cut off in the middle of a transaction
            settings.append(f"wait_timeout = {max(1, int(lease / 2))}")
        if self._is_maria:  # it would turn a long list of ids into a join, and scan the table
            settings.append("in_predicate_conversion_threshold = 0")
        # Under REPEATABLE READ a claim's gap locks would block enqueues.
        self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.execute(f"SET {', '.join(settings)}")

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        try:
            return super().run(sql, values)
        except pymysql.Error as error:
            commits = sql == "COMMIT" or (not self._in_transaction and sql.startswith("INSERT"))
            raise self._explain(error, commits) from None

    def _explain(self, error: Exception, commits: bool) -> DatabaseError:
        code, message = error.args[0] if len(error.args) > 1 else 0, error.args[-1]
        gone = code in _GONE or 2000 <= code < 3000
        if gone and not isinstance(error, pymysql.ProgrammingError):  # the driver's own has no code
            self.close()
            cause = message or "the connection was lost"
            return (self.dialect.commit_unknown if commits else self.dialect.unreachable)(cause)
        text = f"{self.dialect.shown}: {message}"
        if code in (1020, 1062, 1213):
            return Conflict(text)
        if code == 1665:
            text += " Fusee needs READ COMMITTED; set the server's binlog_format to ROW or MIXED."
        return (DatabaseUnavailable if code in _PASSING else DatabaseError)(text)

    def begin(self, durable: bool | None = None) -> None:
        super().begin()
        self._in_transaction = True

    def commit(self) -> None:
        self._in_transaction = False
        super().commit()

    def rollback(self) -> None:
        self._in_transaction = False
        if self.connection.open:
            super().rollback()

    def usable(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return self.connection.open and not wait_for(self.connection._sock.fileno(), 0)

    def close(self) -> None:
        with contextlib.suppress(pymysql.Error):
            self.connection.close()
