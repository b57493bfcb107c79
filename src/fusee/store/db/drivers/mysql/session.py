"""Our own connections to MySQL: their settings and transactions."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from fusee.errors import DatabaseError, DataRefused
from fusee.store.db.dialects.mysql import MySQLSession
from fusee.store.db.dialects.rows import invalid_text
from fusee.store.db.drivers.mysql import address, errors
from fusee.store.db.drivers.server import ANSWER_MARGIN, CONNECT_TIMEOUT, ServerDriver, commits
from fusee.system.ipc.pipes import wait_for

# A server's defaults for these could lose a job, change a value or hide rows.
_SETTINGS = {
    "autocommit": "1",
    "completion_type": "'NO_CHAIN'",  # else a COMMIT begins a transaction that nobody commits
    "sql_mode": "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
    "sql_auto_is_null": "0",
    "sql_big_selects": "1",
    "sql_safe_updates": "0",
    "sql_select_limit": str(2**64 - 1),
    "unique_checks": "1",
}
_PACKET_HEADER = 16  # bytes that count against max_allowed_packet beside the statement, or fewer
_GROWTH = 5  # a quote takes four bytes once it is escaped for JSON and then for SQL


class OwnSession(MySQLSession):
    dialect: ServerDriver

    def __init__(self, dialect: ServerDriver, patience: float, lease: float) -> None:
        connection = _connect(dialect, timeout=patience + ANSWER_MARGIN)
        super().__init__(dialect, connection, server_version=connection.get_server_info())
        self._in_transaction = False
        self._packet_limit = 1024  # the least that a server allows, until we have asked this one
        try:
            self._set_up(patience, lease)
        except BaseException:
            self.close()
            raise

    def _set_up(self, patience: float, lease: float) -> None:
        lock_wait = max(1, int(patience))
        settings = _SETTINGS | {
            "innodb_lock_wait_timeout": lock_wait,  # for a row
            "lock_wait_timeout": lock_wait,  # for a table
        }
        if lease:  # frees the row locks of a node that is cut off in the middle of a transaction
            settings["wait_timeout"] = max(1, int(lease / 2))
        if self._is_maria:  # it would turn a long list of ids into a join, and scan the table
            settings["in_predicate_conversion_threshold"] = 0
        self.execute("SET " + ", ".join(f"{name} = {value}" for name, value in settings.items()))
        # Under REPEATABLE READ a claim's gap locks would block enqueues.
        self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self._packet_limit = self.value("SELECT @@max_allowed_packet")
        self.batch_bytes = min(self.batch_bytes, self._packet_limit // _GROWTH)

    @contextlib.contextmanager
    def schema_lock(self) -> Iterator[None]:
        """A server's time limit for statements would stop a large migration at every attempt."""
        limit = "max_statement_time" if self._is_maria else "max_execution_time"
        self.execute(f"SET {limit} = 0")
        try:
            with super().schema_lock():
                yield
        finally:
            if self.connection.open:
                self.execute(f"SET {limit} = DEFAULT")

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        try:
            return super().run(sql, values)
        except UnicodeEncodeError as error:
            raise invalid_text(error) from None
        except pymysql.Error as error:
            committing = commits(sql, in_transaction=self._in_transaction)
            raise self._explain(error, committing=committing) from None

    def _execute(self, cursor: Any, sql: str, values: list[Any]) -> None:
        # The server hangs up on a statement that is too large, which would look like an outage.
        statement = cursor.mogrify(sql, values).encode()
        if len(statement) + _PACKET_HEADER > self._packet_limit:
            raise DataRefused(
                f"{self.dialect.shown} takes statements of up to {self._packet_limit:,} bytes, and "
                f"this one has {len(statement):,}. Raise the server's max_allowed_packet."
            )
        cursor.execute(statement)

    def _explain(self, error: pymysql.Error, *, committing: bool) -> DatabaseError:
        found = errors.ServerError.of(error)
        if found.number is None and isinstance(error, pymysql.ProgrammingError):
            return DatabaseError(f"{self.dialect.shown}: {error}")  # the statement was never sent
        failure = found.classify(is_mariadb=self._is_maria)
        if failure.ends_connection:
            self.close()
        return self.dialect.statement_failed(failure, found.with_advice(), committing=committing)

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


def _connect(driver: ServerDriver, timeout: float) -> Any:
    arguments = address.parse(driver)
    try:
        return pymysql.connect(
            **arguments,
            autocommit=True,
            charset="utf8mb4",
            client_flag=CLIENT.FOUND_ROWS,  # else a renewal that changes nothing looks lost
            connect_timeout=CONNECT_TIMEOUT,
            read_timeout=timeout,
            write_timeout=timeout,
        )
    except (pymysql.Error, OSError) as error:
        raise errors.connection_failed(driver, error) from None
