"""The SQL of MySQL 8 and MariaDB 10.6. It runs on our own connections and on a caller's."""

import contextlib
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.json import encode

from fusee.errors import DataRefused
from fusee.store.db import schema
from fusee.store.db.dialects.base import Session, T
from fusee.store.db.dialects.dialect import Dialect
from fusee.store.db.dialects.rows import Front, Joined, Row, as_json, batches, from_json, tuples
from fusee.store.db.schema import Table

_TEXT = "LONGTEXT CHARACTER SET utf8mb4"
# A claim fills two NULL columns. InnoDB's pages are full, and a row that grew would split its own.
_ROOM = "room VARBINARY(16) AS (IF(owner IS NULL, '................', '')) STORED"


class MySQL(Dialect):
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


def index_sql(index: schema.Index) -> str:
    """There are no partial indexes, so one for a single state begins with that column."""
    columns = f"state, {index.columns}" if index.where.startswith("state = ") else index.columns
    return f"{'UNIQUE INDEX' if index.unique else 'INDEX'} {index.name} ({columns})"


class MySQLSession(Session):
    # MariaDB locks the row after a range, so the range stops short of one that is ours.
    id_range = "({0} BETWEEN ? AND ? - 1 OR {0} = ?)"
    joins = "STRAIGHT_JOIN"

    def __init__(self, dialect: Dialect, connection: Any, *, server_version: str) -> None:
        super().__init__(dialect)
        self.connection = connection
        self._first_id = 0
        self._id_step = 0
        self._is_maria = "mariadb" in server_version.lower()
        self.batch_bytes = 3 << 20  # of rows in one statement; MariaDB allows 16 MB by default

    def translate(self, sql: str) -> str:
        # An index that does not give the order would make SKIP LOCKED lock every candidate.
        sql = sql.replace("NOT INDEXED", "INDEXED BY PRIMARY")
        sql = re.sub(r"^DELETE FROM (\w+) INDEXED", r"DELETE \1 FROM \1 INDEXED", sql)
        return re.sub(r"INDEXED BY (\w+)", r"FORCE INDEX (\1)", sql).replace("?", "%s")

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        # A list is for `IN ?`. SQL has no empty list, and one of NULL alone matches nothing.
        values = [tuple(value or [None]) if type(value) is list else value for value in values]
        with contextlib.closing(self.connection.cursor()) as cursor:
            self._execute(cursor, sql, values)
            self._first_id = cursor.lastrowid
            rows = tuples(cursor.fetchall()) if cursor.description else []
            return rows, cursor.rowcount

    @abstractmethod
    def _execute(self, cursor: Any, sql: str, values: list[Any]) -> None: ...

    def records(self, kind: type[T], columns: str, rest: str, *values: Any) -> list[T]:
        """PyMySQL reads each field in Python, so a row comes as one."""
        rows = self.column(f"SELECT JSON_ARRAY({columns}) {rest}", *values)
        if None in rows:  # which is how the server says that one is too long
            raise DataRefused(f"A row of {self.dialect.shown} exceeds its max_allowed_packet.")
        return from_json(",".join(rows), kind)

    def identity(self) -> object:
        return self.value("SELECT CONCAT_WS(' ', DATABASE(), @@hostname, @@port, @@datadir)")

    def has_table(self, name: str) -> bool:
        sql = (
            "SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND "
            "table_name = ?"
        )
        return bool(self.query(sql, name))

    @contextlib.contextmanager
    def schema_lock(self) -> Iterator[None]:
        name = "CONCAT('fusee ', CRC32(DATABASE()))"
        # Another process's upgrade may take minutes, and this connection's answers may not.
        while not self.value(f"SELECT GET_LOCK({name}, 2)"):
            pass
        try:
            yield
            self.execute("COMMIT")  # before the next in line reads the version
        finally:
            self.query(f"SELECT RELEASE_LOCK({name})")

    def create_table(self, table: Table) -> Iterator[str]:
        parts = list(self._definitions(table))
        if table.name == "fusee_job":
            parts.append(_ROOM)
        parts += map(index_sql, table.indexes)
        # Other collations call "a" and "a " or "A" the same name.
        collation = "utf8mb4_nopad_bin" if self._is_maria else "utf8mb4_0900_bin"
        yield (
            f"CREATE TABLE IF NOT EXISTS {table.name} ({', '.join(parts)}) "
            f"ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE {collation}"
        )

    def after_copy(self, table: str, last_id: int) -> None:
        self.run(f"ALTER TABLE {table} AUTO_INCREMENT = {int(last_id) + 1}", ())

    def fronts(self, front: Front, keys: list[int], count: int) -> list[tuple[int, int]]:
        one = self._sql(f"({front.sql('?', '?').replace('SELECT', 'SELECT ?,', 1)})")
        found = []
        for start in range(0, len(keys), 100):
            some = keys[start : start + 100]
            values = [value for key in some for value in (key, key, count)]
            found += self.run(" UNION ALL ".join([one] * len(some)), values)[0]
        return found

    def _joined(self, table: str, names: Sequence[str], rows: Sequence[Row]) -> Iterator[Joined]:
        kinds = ["BIGINT" if schema.type_of(table, name) == "int" else _TEXT for name in names]
        fields = ", ".join(f"c{n} {kind} PATH '$[{n}]'" for n, kind in enumerate(kinds))
        source = f"JSON_TABLE(?, '$[*]' COLUMNS ({fields})) v"
        columns = {name: f"v.c{n}" for n, name in enumerate(names)}
        for batch in batches(rows, 2000, self.batch_bytes):
            # Before 8.0.21, MySQL reads a JSON null as the text "null". Every version reads an
            # array, which fits no column, as NULL.
            marked = [[() if value is None else value for value in row] for row in batch]
            yield Joined(source, "t.id = v.c0", columns, [as_json(marked)])

    def _update_from(self, table: str, sets: str, values: list[Any], joined: Joined) -> None:
        sql = f"UPDATE {joined.source} {self.joins} {table} t NOT INDEXED ON {joined.on} SET {sets}"
        self.execute(sql, *joined.values, *values)

    def delete(self, table: str, column: str, ids: list[int], index: str | None = None) -> None:
        """MariaDB scans a small table for a DELETE that reads only a key, whatever the hint says.

        It would then wait for the rows that a caller has inserted and not yet committed.
        """
        sql = (
            "DELETE t FROM JSON_TABLE(?, '$[*]' COLUMNS (id BIGINT PATH '$')) v "
            f"{self.joins} {table} t INDEXED BY {index or 'PRIMARY'} ON t.{column} = v.id"
        )
        self.execute(sql, encode(ids).decode())

    def inserted(self, column: str) -> str:
        return f"VALUES({column})"

    def _on_conflict(self, table: str, merges: Mapping[str, str]) -> str:
        if not merges:  # INSERT IGNORE would pass over other errors too
            column = next(iter(schema.BY_NAME[table].columns))
            return f" ON DUPLICATE KEY UPDATE {column} = {column}"
        sets = (f"{name} = {value}" for name, value in merges.items())
        return f" ON DUPLICATE KEY UPDATE {', '.join(sets)}"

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
        marks = f"({', '.join(['%s'] * len(names))})"
        fixed = tuple(shared.values())
        if ids and len(rows) > 1 and not self._id_step:
            self._id_step = self.value("SELECT @@auto_increment_increment")
        found: list[int] = []
        for batch in batches(rows, 2000, self.batch_bytes):
            values = [value for row in batch for value in (*fixed, *row)]
            lines = ", ".join([marks] * len(batch))
            self.run(f"INSERT INTO {table} ({', '.join(names)}) VALUES {lines}{ending}", values)
            if ids:  # one statement with a known number of rows gets its ids without a gap
                step = self._id_step or 1
                found += range(self._first_id, self._first_id + len(batch) * step, step)
        return found
