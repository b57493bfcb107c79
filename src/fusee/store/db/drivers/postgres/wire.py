"""Sends statements to PostgreSQL through psycopg's libpq layer.

psycopg's cursors would wait for ever on a server that has gone silent; here each wait has an end.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from fusee.errors import DatabaseError, DataRefused
from fusee.store.db.dialects import postgres_text
from fusee.store.db.dialects.postgres import array
from fusee.store.db.dialects.rows import invalid_text
from fusee.store.db.drivers.postgres import errors
from fusee.store.db.drivers.server import Failure, ServerDriver
from fusee.store.db.statements import with_numbered_marks
from fusee.system.ipc.pipes import wait_for

_MOST_PREPARED = 500  # statements on one connection
_FLUSH_AGAIN = 0.002  # seconds


class Statement(NamedTuple):
    sql: str
    values: Sequence[Any]
    on_answer: Callable[[list[Any], int], None] | None = None  # gets its rows and row count


class Wire:
    def __init__(self, driver: ServerDriver, parameters: dict[str, Any], timeout: float) -> None:
        try:
            self._connection = psycopg.connect(autocommit=True, **parameters)
        except psycopg.Error as error:
            raise errors.connection_failed(driver, error) from None
        self.libpq = self._connection.pgconn
        self.may_prepare = False
        self._driver = driver
        self._timeout = timeout
        self._prepared: dict[str, bytes] = {}  # by SQL, the name of each prepared statement
        self._codec = "utf-8"
        encoding = self._connection.info.parameter_status("server_encoding")
        self._narrow_codec = postgres_text.narrow_codec(str(encoding))
        self._use_server_encoding()
        self._row_reader = Transformer(self._connection)

    def _use_server_encoding(self) -> None:
        """If the server converted our text, one bad row would fail each statement that reads it."""
        encoding = self._connection.info.parameter_status("server_encoding")
        codec = postgres_text.codec_for(encoding)
        if encoding != "UTF8" and codec:
            self.run_script(f"SET client_encoding = '{encoding}'")
            self._codec = codec
            postgres_text.read_text_leniently(self._connection)

    def run(self, statements: list[Statement], *, committing: bool) -> tuple[list[Any], int]:
        """Runs the statements in one round trip, and returns the last one's rows and row count."""
        # Whatever can raise comes before the first byte is sent.
        parameters = [[self._encode(value) for value in one.values] for one in statements]
        pipelined = len(statements) > 1
        try:
            names = [self._prepare(one.sql) for one in statements]
        except psycopg.OperationalError as error:
            raise self._fail(Failure.CONNECTION_LOST, str(error), committing=False) from None
        try:
            if pipelined:
                self.libpq.enter_pipeline_mode()
            for one, name, values in zip(statements, names, parameters, strict=True):
                if name:
                    self.libpq.send_query_prepared(name, values)
                else:
                    self.libpq.send_query_params(self._numbered(one.sql), values)
            if pipelined:
                self.libpq.pipeline_sync()
            results = self._read_results(pipelined=pipelined, committing=committing)
        except psycopg.OperationalError as error:
            raise self._fail(Failure.CONNECTION_LOST, str(error), committing=committing) from None
        for one, result in zip(statements, results, strict=True):
            if one.on_answer:
                one.on_answer(*self._answer_in(result))
        return self._answer_in(results[-1])

    def _answer_in(self, result: Any) -> tuple[list[Any], int]:
        if not result.ntuples:
            return [], result.command_tuples or 0
        self._row_reader.set_pgresult(result)
        rows = self._row_reader.load_rows(0, result.ntuples, tuple)
        if self._narrow_codec:
            rows = postgres_text.unescape_rows(rows)
        return rows, result.ntuples

    def run_script(self, sql: str) -> None:
        """Runs statements that set the session up. If one fails, the connection is of no use."""
        try:
            self.libpq.send_query(sql.encode(self._codec))
            self._read_results()
        except psycopg.OperationalError as error:
            raise self._fail(Failure.CONNECTION_LOST, str(error), committing=False) from None
        except DataRefused as error:  # a setting's value, such as a role that does not exist
            self.close()
            raise DatabaseError(*error.args) from None
        except DatabaseError:
            self.close()
            raise

    def quote(self, value: object) -> str:
        return psycopg.sql.quote(str(value), self._connection)

    def _encode(self, value: Any) -> bytes | None:
        if value is None:
            return None
        if type(value) is bytes:
            return b"\\x" + value.hex().encode()
        text = array(value) if type(value) is list else str(value)
        if "\0" in text:  # libpq would cut the text there
            raise DataRefused("PostgreSQL cannot store text that holds a NUL character.")
        if self._narrow_codec:
            text = postgres_text.escape(text, self._narrow_codec)
        try:
            return text.encode(self._codec)
        except UnicodeEncodeError as error:
            raise invalid_text(error) from None

    def _numbered(self, sql: str) -> bytes:
        return with_numbered_marks(sql).encode(self._codec)

    def _prepare(self, sql: str) -> bytes | None:
        """The statement's name, if it is worth preparing. It is prepared on first use."""
        name = self._prepared.get(sql)
        has_room = self.may_prepare and len(self._prepared) < _MOST_PREPARED
        if name is None and has_room and "?" in sql:
            name = b"s%d" % len(self._prepared)
            self.libpq.send_prepare(name, self._numbered(sql))
            self._read_results()
            self._prepared[sql] = name
        return name

    def _read_results(self, *, pipelined: bool = False, committing: bool = False) -> list[Any]:
        """Returns each statement's result, or raises the first error."""
        libpq = self.libpq
        deadline = time.monotonic() + self._timeout
        while libpq.flush():
            # A server that cannot get rid of its answers reads no further. Each flush takes some.
            if not wait_for(libpq.socket, _FLUSH_AGAIN, write=True) and time.monotonic() > deadline:
                raise self._no_answer()
        results, first_error = [], None
        while True:
            while libpq.is_busy():
                if not wait_for(libpq.socket, deadline - time.monotonic()):
                    raise self._no_answer()
                libpq.consume_input()
            result = libpq.get_result()
            if result is None:
                # In a pipeline, None only ends the results of one statement.
                if not pipelined or libpq.status != pq.ConnStatus.OK:
                    break
            elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                libpq.exit_pipeline_mode()
                break
            elif result.status == pq.ExecStatus.FATAL_ERROR:
                first_error = first_error or result
            else:
                results.append(result)
        if first_error:
            raise self._explain(first_error, committing=committing)
        if not results or libpq.status != pq.ConnStatus.OK:
            raise self._fail(Failure.CONNECTION_LOST, "", committing=committing)
        return results

    def _no_answer(self) -> psycopg.OperationalError:
        return psycopg.OperationalError(f"no answer for {self._timeout:g} s")

    def _explain(self, result: Any, *, committing: bool) -> DatabaseError:
        def field(name: pq.DiagnosticField) -> str:
            return str(result.error_field(name) or b"", self._codec, "replace")

        failure = errors.classify(
            code=field(pq.DiagnosticField.SQLSTATE),
            severity=field(pq.DiagnosticField.SEVERITY_NONLOCALIZED),
        )
        return self._fail(failure, field(pq.DiagnosticField.MESSAGE_PRIMARY), committing=committing)

    def _fail(self, failure: Failure, cause: str, *, committing: bool) -> DatabaseError:
        if failure.ends_connection:
            self.close()
        return self._driver.statement_failed(failure, cause, committing=committing)

    @property
    def is_open(self) -> bool:
        return not self._connection.closed

    def close(self) -> None:
        self._connection.close()
