"""SQLite's SQL. It runs on our own connections and on a caller's."""

import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from fusee.store.db.dialects.base import Session, T
from fusee.store.db.dialects.dialect import Dialect
from fusee.store.db.dialects.rows import Front, Joined, Row, as_json, batches, from_json
from fusee.store.db.schema import Table
from fusee.timing import moments

_IN_LIST = "IN (SELECT value FROM json_each(?))"
_NOW = "/* now */"  # follows a parameter that the session fills in with the time


class SQLite(Dialect):
    name = "sqlite"
    clock = "CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER) * 1000"
    types = {  # noqa: RUF012
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "int": "INTEGER",
        "real": "REAL",
        "name": "TEXT",
        "word": "TEXT",
        "text": "TEXT",
        "blob": "BLOB",
    }
    byte_length = "length(CAST(args AS BLOB))"
    is_server = False

    def now_sql(self) -> str:
        """SQLite's own clock stops at milliseconds, so `datetime.now()` would lie in its future."""
        return f"?{_NOW}"


class SQLiteSession(Session):
    def __init__(self, dialect: Dialect, connection: sqlite3.Connection) -> None:
        super().__init__(dialect)
        self.connection = connection
        self._cursor = connection.cursor()
        self._cursor.row_factory = None

    def translate(self, sql: str) -> str:
        sql = re.sub(r" FOR UPDATE( SKIP LOCKED)?", "", sql)  # a writer has the whole file
        # A failed statement ends its transaction anyway, so it needs no journal of its own.
        sql = re.sub(r"^(UPDATE|INSERT(?= INTO fusee_history))", r"\1 OR FAIL", sql)
        return sql.replace("IN ?", _IN_LIST)

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        if "json_each" in sql:
            sql, values = _with_lists(sql, values)
        if _NOW in sql:
            values = self._with_time(sql, values)
        cursor = self._cursor.execute(sql, values)
        return cursor.fetchall(), cursor.rowcount

    def _with_time(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """The values, with the time put in for each mark that stands for NOW."""
        timed, now = list(values), self.now()
        for place in _places_of_now(sql):
            timed.insert(place, now)
        return timed

    def run_many(self, sql: str, rows: Any) -> None:
        self._cursor.executemany(sql, rows)

    def begin(self, durable: bool | None = None) -> None:
        self.run("BEGIN IMMEDIATE", ())  # a read that turns into a write would fail at once

    def now(self) -> int:
        return moments.now() + self.dialect.skew

    def identity(self) -> object:
        path = self.value("SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'")
        return os.path.realpath(os.fsdecode(path)) if path else None

    def join(self) -> bool:
        connection = self.connection
        if not connection.in_transaction:
            # Since Python 3.12, `autocommit` can ask for the same as no isolation level.
            autocommit = getattr(connection, "autocommit", None)
            if connection.isolation_level is None or autocommit is True:
                return False
            self.begin()  # as the driver would at our first insert
        return True

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def records(self, kind: type[T], columns: str, rest: str, *values: Any) -> list[T]:
        """All rows come as one text, which takes half the time. The aggregate keeps their order."""
        rows = f"SELECT json_array({columns}) AS fields {rest}"
        text = self.value(f"SELECT group_concat(fields) FROM ({rows})", *values)
        return from_json(text or "", kind)

    def fronts(self, front: Front, keys: list[int], count: int) -> list[tuple[int, int]]:
        if count == 1:  # a third quicker, since it builds no list for each key
            sql = f"SELECT k.value, ({front.sql('k.value', '1')}) FROM json_each(?) k"
            return [row for row in self.query(sql, keys) if row[1] is not None]
        sql = (
            f"SELECT k.value, t.{front.id} FROM json_each(?) k CROSS JOIN {front.table} t "
            f"WHERE t.{front.id} IN ({front.sql('k.value', '?')})"
        )
        return self.query(sql, keys, count)

    def _joined(self, table: str, names: Sequence[str], rows: Sequence[Row]) -> Iterator[Joined]:
        columns = {name: f"json_extract(v.value, '$[{n}]')" for n, name in enumerate(names)}
        for batch in batches(rows, 10_000, 1 << 24):
            yield Joined("json_each(?) v", f"t.id = {columns['id']}", columns, [as_json(batch)])

    def _insert(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        shared: Mapping[str, Any],
        ending: str,
        ids: bool,
    ) -> list[int]:
        fixed = tuple(shared.values())
        if len(columns) == 1 and len(rows) > 1:  # one statement, and twice as fast
            sql = _insertion(table, (*shared, *columns), ending, from_list=True)
            for batch in batches(rows, 10_000, 1 << 24):
                self.run(sql, (*fixed, [row[0] for row in batch]))
        else:
            sql = _insertion(table, (*shared, *columns), ending, from_list=False)
            if len(rows) > 1:
                self.run_many(sql, ((*fixed, *row) for row in rows[:-1]))
            self.run(sql, (*fixed, *rows[-1]))
        last = self._cursor.lastrowid or 0
        return list(range(last - len(rows) + 1, last + 1)) if ids else []

    def create_table(self, table: Table) -> Iterator[str]:
        # Each entry of an index ends in its row's id anyway, and sorts by it.
        row_id = table.key if table.name in ("fusee_order", "fusee_waiter") else "id"
        indexes = [i._replace(columns=i.columns.removesuffix(f", {row_id}")) for i in table.indexes]
        statements = super().create_table(table._replace(indexes=tuple(indexes)))
        has_small_rows = table.name in ("fusee_tally", "fusee_dependent")
        yield next(statements) + (" WITHOUT ROWID" if has_small_rows else "")
        yield from statements


def _with_lists(sql: str, values: Sequence[Any]) -> tuple[str, list[Any]]:
    """Lists are passed as JSON. On a quiet node most have one member, which is quicker bare."""
    singles = tuple([len(value) == 1 for value in values if type(value) is list])
    plainer = _comparing_singles(sql, singles)
    if plainer is None:
        return sql, [as_json(value) if type(value) is list else value for value in values]
    return plainer, [
        _as_member_or_json(value) if type(value) is list else value for value in values
    ]


def _as_member_or_json(members: list[Any]) -> Any:
    return members[0] if len(members) == 1 else as_json(members)


@lru_cache(maxsize=1024)
def _comparing_singles(sql: str, singles: tuple[bool, ...]) -> str | None:
    """With `=` for each list of one member. None if a list is used other than after IN."""
    first, *rest = sql.split(_IN_LIST)
    if len(rest) != len(singles):
        return None
    tests = ("= ?" if is_single else _IN_LIST for is_single in singles)
    return first + "".join(test + text for test, text in zip(tests, rest, strict=True))


@lru_cache(maxsize=256)
def _places_of_now(sql: str) -> list[int]:
    return [place for place, text in enumerate(sql.split("?")[1:]) if text.startswith(_NOW)]


@lru_cache(maxsize=256)
def _insertion(table: str, names: tuple[str, ...], ending: str, *, from_list: bool) -> str:
    marks = "?, " * (len(names) - 1)
    rows = (
        f"SELECT {marks}value FROM json_each(?) WHERE true" if from_list else f"VALUES ({marks}?)"
    )
    return f"INSERT INTO {table} ({', '.join(names)}) {rows}{ending}"
