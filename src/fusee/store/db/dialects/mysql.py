"""MySQL 8 and MariaDB 10.6, through PyMySQL or a caller's own connection."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from msgspec.json import decode, encode
from pymysql.constants import CLIENT

from fusee.errors import DatabaseError, DatabaseUnavailable, UsageError
from fusee.model.states import BLOCKED
from fusee.store.db import schema
from fusee.store.db.dialects.base import Conflict, Session, T
from fusee.store.db.dialects.rows import Joined, Row, batches, tuples
from fusee.store.db.dialects.server import CONNECT_TIMEOUT, Server
from fusee.store.db.schema import Table
from fusee.system.ipc.pipes import wait_for

_URL_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "read_default_file")
_URL_FLAGS = ("ssl_verify_cert", "ssl_verify_identity", "ssl_disabled")
_GONE = {0, 1053, 1152, 1158, 1159, 1160, 1161, 1290, 1317, 1836, 1927, 4031}  # and all 2xxx
# A lock's timeout, and the ways in which a full disk fails a file or a query's temporary table.
_PASSING = {1205, 1, 3, 126, 1004, 1021, 1026, 1030, 1034, 1114, 1194, 1195, 3675}
_PACKET = 3 << 20
# A claim fills two NULL columns. InnoDB's pages are full, and a row that grew would split its own.
_ROOM = "room VARBINARY(16) AS (IF(owner IS NULL, '................', '')) STORED"


class MySQL(Server):
    name = "mysql"
    clock = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    types = {  # noqa: RUF012
        "serial": "BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY",
        "int": "BIGINT",
        "real": "DOUBLE",
        "name": "VARCHAR(330)",
        "word": "VARCHAR(64)",  # three full names would not fit in one index
        "text": "LONGTEXT",
        "blob": "LONGBLOB",
    }

    def connect(self, create: bool, patience: float, lease: float) -> Session:
        timeout = patience + 2
        try:
            connection = pymysql.connect(
                **self._address(),
                autocommit=True,
                charset="utf8mb4",
                client_flag=CLIENT.FOUND_ROWS,  # else a renewal that changes nothing looks lost
                connect_timeout=CONNECT_TIMEOUT,
                read_timeout=timeout,
                write_timeout=timeout,
            )
        except (pymysql.Error, OSError) as error:
            refused = error.args[0] in (1044, 1045, 1049, 1698)
            raise (self.refused if refused else self.unreachable)(error.args[-1]) from None
        return OwnSession(self, connection, patience, lease)

    def _address(self) -> dict[str, Any]:
        try:
            url = urlsplit(self.url)
            port, query = url.port or 3306, dict(parse_qsl(url.query))
        except ValueError:
            url, port, query = urlsplit(""), 0, {}
        query.pop("charset", None)
        if not url.path[1:] or set(query) - {*_URL_OPTIONS, *_URL_FLAGS}:
            raise UsageError(
                f"{self.shown} is no valid URL; write mysql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with "
                f"special characters percent-encoded. After '?' it takes "
                f"{', '.join(_URL_OPTIONS + _URL_FLAGS)}."
            )
        flags = {k: v.lower() in ("1", "true", "yes") for k, v in query.items() if k in _URL_FLAGS}
        return {
            "host": url.hostname or "localhost",
            "port": port,
            "user": unquote(url.username or "") or None,
            "password": unquote(url.password or "").encode(),
            "database": unquote(url.path[1:]),
            **query,
            **flags,
        }

    def visit(self, connection: Any) -> Session | None:
        drivers = {kind.__module__.partition(".")[0] for kind in type(connection).mro()}
        if drivers.isdisjoint({"pymysql", "MySQLdb"}):
            return None
        return MySQLSession(self, connection)


class MySQLSession(Session):
    dialect: MySQL
    conflict_locks = True
    # MariaDB locks the row after a range, so the range stops short of one that is ours.
    id_range = "({0} BETWEEN ? AND ? - 1 OR {0} = ?)"
    joins = "STRAIGHT_JOIN"

    def __init__(self, dialect: MySQL, connection: Any) -> None:
        super().__init__(dialect)
        self.connection = connection
        self._first_id = 0
        self._id_step = 0
        self._is_maria = "mariadb" in connection.get_server_info().lower()

    def translate(self, sql: str) -> str:
        # An index that does not give the order would make SKIP LOCKED lock every candidate.
        sql = sql.replace("NOT INDEXED", "INDEXED BY PRIMARY")
        sql = re.sub(r"^DELETE FROM (\w+) INDEXED", r"DELETE \1 FROM \1 INDEXED", sql)
        return re.sub(r"INDEXED BY (\w+)", r"FORCE INDEX (\1)", sql).replace("?", "%s")

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        with contextlib.closing(self.connection.cursor()) as cursor:
            cursor.execute(sql, [tuple(v or [None]) if type(v) is list else v for v in values])
            self._first_id = cursor.lastrowid
            return tuples(cursor.fetchall()), cursor.rowcount

    def records(self, kind: type[T], columns: str, rest: str, *values: Any) -> list[T]:
        """PyMySQL reads each field in Python, so a row comes as one."""
        rows = self.column(f"SELECT JSON_ARRAY({columns}) {rest}", *values)
        return decode(f"[{','.join(rows)}]", type=list[kind])  # type: ignore[valid-type]

    def identity(self) -> object:
        return self.value("SELECT CONCAT_WS(' ', DATABASE(), @@hostname, @@port, @@datadir)")

    def join(self) -> bool:
        in_transaction = getattr(self.connection, "server_status", 1) & 1
        return bool(in_transaction or not self.connection.get_autocommit())

    def has_table(self, name: str) -> bool:
        sql = (
            "SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND "
            "table_name = ?"
        )
        return bool(self.query(sql, name))

    @contextlib.contextmanager
    def schema_lock(self) -> Iterator[None]:
        name = "CONCAT('fusee ', CRC32(DATABASE()))"
        if not self.value(f"SELECT GET_LOCK({name}, 2)"):
            raise Conflict(f"Another process is still setting up {self.dialect.shown}.")
        try:
            yield
            self.execute("COMMIT")  # before the next in line reads the version
        finally:
            self.query(f"SELECT RELEASE_LOCK({name})")

    def create_table(self, table: Table) -> Iterator[str]:
        parts = list(self._definitions(table)) + [_ROOM] * (table.name == "fusee_job")
        for name, columns, where, unique in table.indexes:
            lead = "state, " * where.startswith("state = ")
            parts.append(f"{'UNIQUE ' * unique}INDEX {name} ({lead}{columns})")
        # Other collations call "a" and "a " or "A" the same name.
        collation = "utf8mb4_nopad_bin" if self._is_maria else "utf8mb4_0900_bin"
        yield (
            f"CREATE TABLE IF NOT EXISTS {table.name} ({', '.join(parts)}) "
            f"ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE {collation}"
        )

    def after_copy(self, table: str, last_id: int) -> None:
        self.run(f"ALTER TABLE {table} AUTO_INCREMENT = {int(last_id) + 1}", ())

    def first_blocked(self, app: str, gates: list[str], count: int) -> list[int]:
        front = self._sql(
            "(SELECT id FROM fusee_job INDEXED BY fusee_job_gate "
            f"WHERE gate = ? AND state = {BLOCKED} AND app = ? ORDER BY place, id LIMIT ?)"
        )
        found = []
        for start in range(0, len(gates), 100):
            some = gates[start : start + 100]
            values = [value for gate in some for value in (gate, app, count)]
            found += self.run(" UNION ALL ".join([front] * len(some)), values)[0]
        return [row[0] for row in found]

    def _joined(self, table: str, names: Sequence[str], rows: Sequence[Row]) -> Iterator[Joined]:
        kinds = ["BIGINT" if schema.type_of(table, name) == "int" else _TEXT for name in names]
        fields = ", ".join(f"c{n} {kind} PATH '$[{n}]'" for n, kind in enumerate(kinds))
        source = f"JSON_TABLE(?, '$[*]' COLUMNS ({fields})) v"
        columns = {name: f"v.c{n}" for n, name in enumerate(names)}
        for batch in batches(rows, 2000, _PACKET):
            yield Joined(source, "t.id = v.c0", columns, [encode(batch).decode()])

    def _update_from(self, table: str, sets: str, values: list[Any], joined: Joined) -> None:
        sql = f"UPDATE {joined.source} {self.joins} {table} t NOT INDEXED ON {joined.on} SET {sets}"
        self.execute(sql, *joined.values, *values)

    def _on_conflict(self, table: str, merges: Mapping[str, str]) -> str:
        first = next(iter(schema.BY_NAME[table].columns))
        sets = (f"{name} = {how.format(new=f'VALUES({name})')}" for name, how in merges.items())
        return f" ON DUPLICATE KEY UPDATE {', '.join(sets) or f'{first} = {first}'}"

    def _insert(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        shared: Mapping[str, Any],
        ending: str,
        ids: bool,
    ) -> list[int]:
        names = [*shared, *columns]
        marks, fixed = f"({', '.join(['%s'] * len(names))})", tuple(shared.values())
        if ids and len(rows) > 1 and not self._id_step:
            self._id_step = self.value("SELECT @@auto_increment_increment")
        found: list[int] = []
        for batch in batches(rows, 2000, _PACKET):
            values = [value for row in batch for value in (*fixed, *row)]
            lines = ", ".join([marks] * len(batch))
            self.run(f"INSERT INTO {table} ({', '.join(names)}) VALUES {lines}{ending}", values)
            if ids:  # one statement with a known number of rows gets its ids without a gap
                step = self._id_step or 1
                found += range(self._first_id, self._first_id + len(batch) * step, step)
        return found


_TEXT = "LONGTEXT CHARACTER SET utf8mb4"


class OwnSession(MySQLSession):
    def __init__(self, dialect: MySQL, connection: Any, patience: float, lease: float) -> None:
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
