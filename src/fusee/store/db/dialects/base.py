"""The seam between the store and a database.

The store writes its SQL once, with `?` for values. Each dialect rewrites these phrases:

    NOW                   the database's clock
    IN ?                  one of a Python list
    FOR UPDATE [SKIP LOCKED]
    INDEXED BY name       use this index, whatever the statistics say
    NOT INDEXED           use the primary key
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

import msgspec

from fusee.errors import DatabaseUnavailable
from fusee.store.db import schema
from fusee.store.db.dialects.dialect import Dialect
from fusee.store.db.dialects.rows import Front, Joined, Row, split_shared
from fusee.store.db.schema import Table

T = TypeVar("T")


class Conflict(DatabaseUnavailable):
    """The transaction lost a race with another, and may simply run again."""


class OtherDatabase(Exception):
    """Nothing was inserted, since the session does not have its `expected_identity`."""


class Session(ABC):
    """One connection."""

    joins: ClassVar[str] = "CROSS JOIN"  # reads the left side first
    id_range: ClassVar[str] = "{0} BETWEEN ? AND ?"
    # Set in a caller's transaction on a server, which may only insert. It reads on a connection of
    # our own.
    read_elsewhere: Any = None
    # On PostgreSQL an insert can check the `identity` itself, which saves a round trip.
    expected_identity: object = None
    most_at_once = 1  # rows that `execute_each` commits together, where there is no transaction

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._upsert_endings: dict[object, str] = {}

    @property
    def may_only_insert(self) -> bool:
        return self.read_elsewhere is not None

    @abstractmethod
    def translate(self, sql: str) -> str: ...

    @abstractmethod
    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        """The rows and the row count of a translated statement."""

    def begin(self, durable: bool | None = None) -> None:
        """True syncs this commit whatever the app has chosen. False lets SQLite skip the sync."""
        self.execute("BEGIN")

    def alone(self, work: "Callable[[Session], T]") -> T:
        """Runs work that writes with a single statement, which commits by itself."""
        return work(self)

    def commit(self) -> None:
        self.execute("COMMIT")

    def rollback(self) -> None:
        self.execute("ROLLBACK")

    def close(self) -> None:  # noqa: B027
        """A caller's connection is never closed."""

    def usable(self) -> bool:
        """False if the connection went bad while it lay idle."""
        return True

    @abstractmethod
    def identity(self) -> object:
        """Equal for connections to the same database."""

    def join(self) -> bool:
        """Joins the caller's transaction. False if the connection commits each statement."""
        return False

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    def first_rows(self, front: Front, column: str, keys: list[int], total: int) -> list[Any]:
        """Like `fronts`, with one limit for all the keys. `column` holds them."""
        rest = front.rest.replace("= {}", "IN ?")
        sql = f"SELECT {column}, {front.id} FROM {front.table} {rest} LIMIT ?"
        return self.query(sql, keys, total)

    @abstractmethod
    def fronts(self, front: Front, keys: list[int], count: int) -> list[tuple[int, int]]:
        """Key and id, for up to `count` rows at the front of each key."""

    @abstractmethod
    def _joined(self, table: str, names: Sequence[str], rows: Sequence[Row]) -> Iterator[Joined]:
        """The rows in batches, each of which one statement can join to `table`."""

    @abstractmethod
    def _insert(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        shared: Mapping[str, Any],
        ending: str,
        ids: bool,
    ) -> list[int]: ...

    def schema_lock(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def announce(self) -> None:  # noqa: B027
        """Asks that the nodes be woken by the next commit."""

    def announce_now(self) -> None:  # noqa: B027
        """Wakes the nodes from outside any transaction."""

    def after_copy(self, table: str, last_id: int) -> None:
        """Makes new ids start above those that were copied in."""
        raise NotImplementedError

    def _sql(self, sql: str) -> str:
        translated = self.dialect.translated.get(sql)
        if translated is None:
            translated = self.translate(sql.replace("NOW", self.dialect.now_sql()))
            self.dialect.translated[sql] = translated
        return translated

    def query(self, sql: str, *values: Any) -> list[Any]:
        return self.run(self._sql(sql), values)[0]

    def execute(self, sql: str, *values: Any) -> int:
        return self.run(self._sql(sql), values)[1]

    def send(self, sql: str, *values: Any) -> None:
        """A statement whose answer nobody reads. A dialect may send it along with the next."""
        self.execute(sql, *values)

    def query_later(self, take: Callable[[list[Any]], None], sql: str, *values: Any) -> None:
        """A query whose rows are not needed until after the commit. `take` must not raise."""
        take(self.query(sql, *values))

    def require(self, refuse: Callable[[], None], sql: str, *values: Any) -> None:
        """A write that must find a row. If it finds none, `refuse` is called, and has to raise.

        A dialect may send it along with the next statement. `refuse` is then called before that
        one returns, and always before the commit is sent.
        """
        if not self.execute(sql, *values):
            refuse()

    def execute_each(self, sql: str, rows: Sequence[Row]) -> int:
        """Runs the statement with each row's values, and returns the sum of the row counts."""
        return sum(self.execute(sql, *row) for row in rows)

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.query(sql, *values)
        return rows[0][0] if rows else None

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.query(sql, *values)]

    def records(self, kind: type[T], columns: str, rest: str, *values: Any) -> list[T]:
        """`SELECT columns rest`, as structs. The columns hold only text and whole numbers."""
        rows = self.query(f"SELECT {columns} {rest}", *values)
        return msgspec.convert(rows, list[kind])  # type: ignore[valid-type]

    def among(self, column: str, ids: list[int]) -> tuple[str, list[Any]]:
        """A condition and its values. Jobs mostly come in runs, and a range is one lookup."""
        if len(ids) > 8 and ids == list(range(ids[0], ids[0] + len(ids))):
            # The range's first mark takes the first id, and each further mark takes the last.
            ends = [ids[0]] + [ids[-1]] * (self.id_range.count("?") - 1)
            return self.id_range.format(column), ends
        where, value = self.one_of(column, ids)
        return where, [value]

    def one_of(self, column: str, ids: list[int]) -> tuple[str, object]:
        """A condition and its value, for a frequent statement that only one index can serve.

        PostgreSQL plans a statement with a short list anew each time. With a plain value it keeps
        the plan, even one from when the table was empty and any index looked as good as another.
        """
        return (f"{column} = ?", ids[0]) if len(ids) == 1 else (f"{column} IN ?", ids)

    def now(self) -> int:
        return int(self.value("SELECT NOW"))

    def insert(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        *,
        shared: Mapping[str, Any] | None = None,
        ignore: bool = False,
        ids: bool = False,
    ) -> list[int]:
        """`shared` columns are the same in every row. `ignore` passes over duplicate keys."""
        ending = self._on_conflict(table, {}) if ignore else ""
        return self._insert(table, columns, rows, shared or {}, ending, ids) if rows else []

    def update(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        """Gives each row its own values. The first column is `id`."""
        if not rows:
            return
        shared, names, rows = split_shared(columns, rows)
        if len(names) == 1:  # only the ids differ
            sets = ", ".join(f"{name} = ?" for name in shared)
            where, ids = self.one_of("id", [row[0] for row in rows])
            self.send(f"UPDATE {table} NOT INDEXED SET {sets} WHERE {where}", *shared.values(), ids)
            return
        for joined in self._joined(table, names, rows):
            sets = ", ".join(
                [f"{name} = ?" for name in shared]
                + [f"{name} = {joined.columns[name]}" for name in names[1:]]
            )
            self._update_from(table, sets, list(shared.values()), joined)

    def _update_from(self, table: str, sets: str, values: list[Any], joined: Joined) -> None:
        sql = f"UPDATE {table} AS t SET {sets} FROM {joined.source} WHERE {joined.on}"
        self.send(sql, *values, *joined.values)

    def delete(self, table: str, column: str, ids: list[int], index: str | None = None) -> None:
        """Deletes by the primary key or by `index`, and so waits for no other row."""
        where, values = self.among(column, ids)
        hint = f"INDEXED BY {index}" if index else "NOT INDEXED"
        self.send(f"DELETE FROM {table} {hint} WHERE {where}", *values)

    def copy(
        self,
        source: str,
        target: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        shared: Mapping[str, Any],
        owner: int | None = None,
    ) -> None:
        """Copies rows by id. `columns` and `shared` give new values, and the rest stay as they are.

        With `owner`, only the rows of that owner are copied.
        """
        same, names, rows = split_shared(columns, rows)
        same |= shared
        if len(names) > 1:
            parts = list(self._joined(target, names, rows))
        else:
            on, values = self.among("t.id", [row[0] for row in rows])
            parts = [Joined("", on, {}, values)]
        for part in parts:
            joined = f"{part.source} {self.joins} " if part.source else ""
            select, marks = _copy_statement(
                source, target, tuple(same), tuple(part.columns.items())
            )
            sql = f"{select} FROM {joined}{source} t NOT INDEXED WHERE {part.on}"
            values = [*(same[name] for name in marks), *part.values]
            if owner is None:
                self.send(sql, *values)
            else:
                self.send(f"{sql} AND t.owner = ?", *values, owner)

    def upsert(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        add: Collection[str] = (),
        merge: Mapping[str, str] | None = None,
    ) -> None:
        """Where the key exists, `add` columns are summed, and `merge` gives others' new values as
        SQL. In the rest, None keeps the old value."""
        if not rows:
            return
        shape = (table, tuple(columns), tuple(add), tuple((merge or {}).items()))
        if shape not in self._upsert_endings:
            keys, merges = schema.BY_NAME[table].key.split(", "), {}
            for name in (name for name in columns if name not in keys):
                old, new = f"{table}.{name}", self.inserted(name)
                merges[name] = f"{old} + {new}" if name in add else f"COALESCE({new}, {old})"
            self._upsert_endings[shape] = self._on_conflict(table, {**merges, **(merge or {})})
        self._insert(table, columns, rows, {}, self._upsert_endings[shape], False)

    def inserted(self, column: str) -> str:
        """In an upsert's `merge`: the value that the row would have been inserted with."""
        return f"excluded.{column}"

    def _on_conflict(self, table: str, merges: Mapping[str, str]) -> str:
        if not merges:
            return " ON CONFLICT DO NOTHING"
        sets = (f"{name} = {value}" for name, value in merges.items())
        return f" ON CONFLICT ({schema.BY_NAME[table].key}) DO UPDATE SET {', '.join(sets)}"

    def create_table(self, table: Table) -> Iterator[str]:
        yield f"CREATE TABLE IF NOT EXISTS {table.name} ({', '.join(self._definitions(table))})"
        for name, columns, where, unique in table.indexes:
            kind = "UNIQUE INDEX" if unique else "INDEX"
            condition = f" WHERE {where}" if where else ""
            yield f"CREATE {kind} IF NOT EXISTS {name} ON {table.name} ({columns}){condition}"

    def _definitions(self, table: Table) -> Iterator[str]:
        for name, definition in table.columns.items():
            yield self.column_sql(name, definition)
        if table.key:
            yield f"PRIMARY KEY ({table.key})"
        yield from map(self.check_sql, table.checks)

    def column_sql(self, name: str, definition: str) -> str:
        kind, _, rest = definition.partition(" ")
        return f"{name} {self.dialect.types[kind]} {rest.replace('NOW', self.dialect.clock)}"

    def check_sql(self, check: schema.Check) -> str:
        return f"CONSTRAINT {check.name} CHECK ({check.condition})"


@lru_cache(maxsize=256)
def _copy_statement(
    source: str, target: str, same: tuple[str, ...], joined: tuple[tuple[str, str], ...]
) -> tuple[str, list[str]]:
    """A copy up to its FROM, and the columns that its marks stand for."""
    picks = {name: f"t.{name}" for name in schema.BY_NAME[source].columns}
    picks |= dict(joined) | dict.fromkeys(same, "?")
    wanted = [name for name in schema.BY_NAME[target].columns if name in picks]
    values = ", ".join(picks[name] for name in wanted)
    sql = f"INSERT INTO {target} ({', '.join(wanted)}) SELECT {values}"
    return sql, [name for name in wanted if name in same]
