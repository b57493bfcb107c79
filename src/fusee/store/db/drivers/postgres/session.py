"""Our own PostgreSQL connections, on psycopg's libpq layer.

psycopg's cursors would wait for ever on a server that has gone silent; here each wait has an end.
"""

import itertools
import re
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from fusee.errors import DatabaseError, DatabaseUnavailable, UsageError
from fusee.store.db.dialects.base import Conflict
from fusee.store.db.dialects.postgres import CHANNEL, PostgresSession, array
from fusee.store.db.drivers.server import CONNECT_TIMEOUT, ServerDriver
from fusee.system.ipc.pipes import wait_for

# A queue's tables swing between empty and huge faster than statistics follow, and a plan made
# for an empty one reads all of a huge one. Our statements are written for index scans.
_PLANNER = dict.fromkeys(
    (
        "enable_seqscan",
        "enable_bitmapscan",
        "enable_sort",
        "enable_nestloop",
        "enable_mergejoin",
        "jit",
    ),
    "off",
)
_CONNECT = {"connect_timeout": CONNECT_TIMEOUT, "keepalives_idle": 10, "application_name": "fusee"}
_REFUSALS = ("does not exist", "authentication failed", "pg_hba.conf", "no password supplied")
_PREPARED = 500  # statements on one connection
_SMALL = 1 << 20
_NOTIFY_GAP = 0.01  # a node that was woken polls closely for a while, so it misses nothing


def _connect(dialect: ServerDriver) -> "psycopg.Connection[Any]":
    try:
        given = psycopg.conninfo.conninfo_to_dict(dialect.url)
    except psycopg.Error:  # its message would quote the password
        raise UsageError(
            f"{dialect.shown} is no valid URL; write "
            "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with special characters percent-encoded."
        ) from None
    settings: dict[str, Any] = {**_CONNECT, **given, "client_encoding": "UTF8"}
    try:
        return psycopg.connect(autocommit=True, **settings)
    except psycopg.Error as error:
        refused = any(words in str(error) for words in _REFUSALS)
        raise (dialect.refused if refused else dialect.unreachable)(error) from None


class OwnSession(PostgresSession):
    dialect: ServerDriver

    def __init__(self, dialect: ServerDriver, patience: float, lease: float) -> None:
        super().__init__(dialect)
        self._connection = _connect(dialect)
        self.wire = self._connection.pgconn
        self._rows = Transformer(self._connection)
        self._timeout = patience + 2
        self._prepared: dict[str, bytes] = {}
        self._in_transaction = False
        self._committing = False
        self._waiting: list[tuple[str, Sequence[Any]]] = []  # to go with the next statement
        self._pipelines = False
        settings = {
            **_PLANNER,
            "lock_timeout": int(patience * 1000),
            # Frees the row locks of a process that is cut off in the middle of a transaction.
            "idle_in_transaction_session_timeout": int(lease * 500) or 60_000,
        }
        if not dialect.durable:
            settings["synchronous_commit"] = "off"
        self._begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
        self.direct = False
        try:
            # A pooler makes up the PID that it tells its clients, and keeps no session state.
            self.direct = self.value("SELECT pg_backend_pid()") == self.wire.backend_pid
            if self.direct:
                self._script("; ".join(f"SET {name} = {value}" for name, value in settings.items()))
                self._pipelines = psycopg.Pipeline.is_supported()
            else:
                self._begin += "".join(f"; SET LOCAL {k} = {v}" for k, v in settings.items())
        except BaseException:
            self.close()
            raise

    def send(self, sql: str, *values: Any) -> None:
        small = all(len(value) < _SMALL for value in values if type(value) is str)
        if self._pipelines and self._in_transaction and small and len(self._waiting) < 20:
            self._waiting.append((self._sql(sql), values))
        else:
            self.execute(sql, *values)

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        statements, self._waiting = [*self._waiting, (sql, values)], []
        try:
            names = [self._name(text) for text, _ in statements]
            if pipeline := len(statements) > 1:
                self.wire.enter_pipeline_mode()
            for name, (text, given) in zip(names, statements, strict=True):
                if name:
                    self.wire.send_query_prepared(name, [_text(value) for value in given])
                else:
                    self.wire.send_query_params(_numbered(text), [_text(value) for value in given])
            if pipeline:
                self.wire.pipeline_sync()
            alone = not self._in_transaction and sql.startswith("INSERT")
            self._committing = alone or sql == "COMMIT"
            result = self._result(pipeline)
        except psycopg.OperationalError as error:
            raise self._broken(error) from None
        if not result.ntuples:
            return [], result.command_tuples or 0
        self._rows.set_pgresult(result)
        return self._rows.load_rows(0, result.ntuples, tuple), result.ntuples

    def _name(self, sql: str) -> bytes | None:
        """Prepares a statement on first use, where the connection is ours to keep."""
        name = self._prepared.get(sql)
        if name is None and self.direct and "?" in sql and len(self._prepared) < _PREPARED:
            name = b"s%d" % len(self._prepared)
            self.wire.send_prepare(name, _numbered(sql))
            self._result()
            self._prepared[sql] = name
        return name

    def _script(self, sql: str) -> None:
        try:
            self.wire.send_query(sql.encode())
            self._result()
        except psycopg.OperationalError as error:
            raise self._broken(error) from None

    def _result(self, pipeline: bool = False) -> Any:
        """The last statement's result, or else the first error."""
        wire, last, deadline = self.wire, None, time.monotonic() + self._timeout
        while wire.flush():
            self._wait(deadline, write=True)
        while True:
            while wire.is_busy():
                self._wait(deadline)
                wire.consume_input()
            result = wire.get_result()
            if result is None and (not pipeline or wire.status != pq.ConnStatus.OK):
                break
            if result and result.status == pq.ExecStatus.PIPELINE_SYNC:
                wire.exit_pipeline_mode()
                break
            if result and (last is None or last.status != pq.ExecStatus.FATAL_ERROR):
                last = result
        if wire.status != pq.ConnStatus.OK and not (last and last.error_message):
            last = None
        if last is None or last.status == pq.ExecStatus.FATAL_ERROR:
            raise self._explain(last)
        self._committing = False
        return last

    def _wait(self, deadline: float, write: bool = False) -> None:
        if not wait_for(self.wire.socket, deadline - time.monotonic(), write):
            raise psycopg.OperationalError(f"no answer for {self._timeout:g} s")

    def _broken(self, cause: object) -> DatabaseUnavailable:
        self.close()
        return (self.dialect.commit_unknown if self._committing else self.dialect.unreachable)(
            cause
        )

    def _explain(self, result: Any) -> DatabaseError:
        fields = (pq.DiagnosticField.SQLSTATE, pq.DiagnosticField.MESSAGE_PRIMARY)
        code, text = ((result and result.error_field(field)) or b"" for field in fields)
        message = text.decode(errors="replace")
        if not code or code[:2] in (b"08", b"57", b"58") or code in (b"25P03", b"25006"):
            return self._broken(message or "the connection was lost")  # 25006: now a replica
        self._committing = False
        if code in (b"40001", b"40P01", b"23505"):
            return Conflict(f"{self.dialect.shown}: {message}")
        passing = code == b"55P03" or code[:2] == b"53"  # a lock wait; no disk or memory
        return (DatabaseUnavailable if passing else DatabaseError)(
            f"{self.dialect.shown}: {message}"
        )

    def begin(self, durable: bool | None = None) -> None:
        sync = bool(durable) and not self.dialect.durable
        if self._pipelines and not sync:
            self._waiting = [(self._begin, ())]
        else:
            self._script(self._begin + "; SET LOCAL synchronous_commit = on" * sync)
        self._in_transaction = True

    def commit(self) -> None:
        if self.notify:
            self.notify = False
            self.send(f"NOTIFY {CHANNEL}")
        self.run("COMMIT", ())
        self._in_transaction = False

    def rollback(self) -> None:
        self._in_transaction, self.notify, self._waiting = False, False, []
        if not self._connection.closed and self.wire.transaction_status:
            self._script("ROLLBACK")

    def announce(self) -> None:
        # A transaction that notifies takes a lock on the whole cluster, so few of them do.
        if (now := time.monotonic()) - self.dialect.notified > _NOTIFY_GAP:
            self.dialect.notified = now
            super().announce()

    def usable(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return not self._connection.closed and not wait_for(self.wire.socket, 0)

    def close(self) -> None:
        self._connection.close()


def _text(value: Any) -> bytes | None:
    kind = type(value)
    if kind is bytes:
        return b"\\x" + value.hex().encode()  # type: ignore[no-any-return]
    return None if value is None else (array(value) if kind is list else str(value)).encode()


def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class Notices:
    def __init__(self, session: OwnSession) -> None:
        self._session = session
        self._fd = session.wire.socket

    def fileno(self) -> int:
        return self._fd

    def clear(self) -> None:
        try:
            self._session.wire.consume_input()
        except psycopg.OperationalError as error:
            raise self._session.dialect.unreachable(error) from None
        while self._session.wire.notifies():
            pass

    def close(self) -> None:
        self._session.close()


def listen(dialect: ServerDriver) -> Notices | None:
    session = OwnSession(dialect, CONNECT_TIMEOUT, 0)
    if not session.direct:
        session.close()
        return None
    session.execute(f"LISTEN {CHANNEL}")
    return Notices(session)
