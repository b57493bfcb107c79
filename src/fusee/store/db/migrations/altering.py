"""Changes the shape of tables that have rows, in each database's way.

On a server a table is altered in place, so its grants and its next id stay, and other programs'
inserts at most wait. Each method does nothing if its work is done already.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager

from fusee.errors import DatabaseError
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import Table

# Seconds to wait for a transaction that has a table open. Inserts queue up behind that wait, and
# the transaction may be this very thread's.
LOCK_WAIT = 10


class Tables(ABC):
    def __init__(self, db: Session) -> None:
        self.db = db

    @abstractmethod
    def limit_lock_waits(self) -> None:
        """From here on a statement waits only `LOCK_WAIT` for a lock."""

    @abstractmethod
    def no_node_joining(self) -> AbstractContextManager[object]:
        """No node joins or renews its lease until what is written inside has been committed."""

    @abstractmethod
    def columns(self, table: str) -> list[str]: ...

    @abstractmethod
    def drop_indexes(self, table: str) -> None:
        """Drops Fusee's indexes, but for the primary key. Those that a user has added stay."""

    @abstractmethod
    def reshape(self, table: Table) -> None:
        """Makes a table that has all its columns, and no indexes, exactly as it is defined.

        That is atomic, so a column that it drops tells whether it has happened.
        """

    def hide_columns(self, table: str, names: list[str]) -> None:  # noqa: B027
        """Makes others' statements that name these fail until `reshape`.

        Where the whole step is one transaction, its locks keep them out anyway.
        """

    def rename_column(self, table: str, old: str, new: str) -> None:
        if new not in self.columns(table):
            self.db.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")

    def add_columns(self, table: Table) -> None:
        """One with no default allows NULL until `reshape`."""
        for definition in self._missing(table):
            self.db.execute(f"ALTER TABLE {table.name} ADD COLUMN {definition}")

    def _missing(self, table: Table) -> Iterator[str]:
        present = {name.removeprefix(_HIDDEN) for name in self.columns(table.name)}
        for name, definition in table.columns.items():
            if name not in present:
                yield self.db.column_sql(name, definition.removesuffix(" NOT NULL"))

    def _drops(self, table: Table) -> list[str]:
        present = self.columns(table.name)
        unwanted = [name for name in present if name.removeprefix(_HIDDEN) not in table.columns]
        return [f"DROP COLUMN {name}" for name in unwanted]

    def _alter(self, table: str, changes: list[str]) -> None:
        if changes:
            self.db.execute(f"ALTER TABLE {table} {', '.join(changes)}")


_HIDDEN = "hidden_"


class _SQLite(Tables):
    def limit_lock_waits(self) -> None:
        """The one wait was for the transaction's write lock."""

    def no_node_joining(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def columns(self, table: str) -> list[str]:
        return self.db.column("SELECT name FROM pragma_table_info(?)", table)

    def drop_indexes(self, table: str) -> None:
        sql = "SELECT name FROM pragma_index_list(?) WHERE substr(name, 1, 6) = 'fusee_'"
        for index in self.db.column(sql, table):
            self.db.execute(f"DROP INDEX {index}")

    def reshape(self, table: Table) -> None:
        """SQLite cannot alter a constraint, so the rows move to a new table."""
        db, name, old = self.db, table.name, f"{table.name}_old"
        self._refuse_foreign_keys(name)
        sql = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND type IN ('index', 'trigger')"
        users_own = [statement for statement in db.column(sql, name) if statement]
        legacy = db.value("PRAGMA legacy_alter_table")
        db.execute("PRAGMA legacy_alter_table = ON")  # or users' views and triggers would follow
        try:
            db.execute(f"ALTER TABLE {name} RENAME TO {old}")
        finally:
            db.execute(f"PRAGMA legacy_alter_table = {legacy}")
        # The indexes come before the rows: to build one later, SQLite would sort it in memory.
        for statement in db.create_table(table):
            db.execute(statement)
        db.execute("UPDATE sqlite_sequence SET name = ? WHERE name = ?", name, old)
        columns = ", ".join(table.columns)
        # With OR FAIL, SQLite keeps no journal in memory from which to undo the statement alone.
        db.execute(f"INSERT OR FAIL INTO {name} ({columns}) SELECT {columns} FROM {old}")
        db.execute(f"DROP TABLE {old}")
        for statement in users_own:
            db.run(statement, ())  # as it is, with no phrase of ours rewritten

    def _refuse_foreign_keys(self, table: str) -> None:
        """A caller's connection may enforce them, and would then delete or refuse users' rows."""
        sql = (
            "SELECT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k "
            "WHERE m.type = 'table' AND lower(k.\"table\") = ?"
        )
        if self.db.value("PRAGMA foreign_keys") and (child := self.db.value(sql, table)):
            raise DatabaseError(f"your connection enforces a foreign key from {child} to {table}")


class _Postgres(Tables):
    def limit_lock_waits(self) -> None:
        self.db.execute(f"SET LOCAL lock_timeout = '{LOCK_WAIT}s'")

    @contextlib.contextmanager
    def no_node_joining(self) -> Iterator[None]:
        self.db.execute("LOCK TABLE fusee_owner")
        yield

    def columns(self, table: str) -> list[str]:
        sql = (
            "SELECT attname::text FROM pg_attribute "
            "WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped"
        )
        return self.db.column(sql, table)

    def drop_indexes(self, table: str) -> None:
        sql = (
            "SELECT relname::text FROM pg_index JOIN pg_class ON oid = indexrelid WHERE "
            "indrelid = to_regclass(?) AND NOT indisprimary AND starts_with(relname, 'fusee_')"
        )
        for index in self.db.column(sql, table):
            self.db.execute(f"DROP INDEX {index}")

    def reshape(self, table: Table) -> None:
        required = [name for name, how in table.columns.items() if "NOT NULL" in how]
        changes = [f"ALTER COLUMN {name} SET NOT NULL" for name in required]
        changes += [f"ADD {self.db.check_sql(check)}" for check in table.checks]
        self._alter(table.name, self._drops(table) + changes)
        for statement in self.db.create_table(table):  # it makes only what is missing
            self.db.execute(statement)


class _MySQL(Tables):
    def limit_lock_waits(self) -> None:
        self.db.execute(f"SET lock_wait_timeout = {LOCK_WAIT}")
        self.db.execute(f"SET innodb_lock_wait_timeout = {LOCK_WAIT}")

    @contextlib.contextmanager
    def no_node_joining(self) -> Iterator[None]:
        # At this level the read locks the gaps between rows too. LOCK TABLES needs a further right.
        self.db.execute("COMMIT")
        self.db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.db.execute("BEGIN")
        try:
            self.db.query("SELECT id FROM fusee_owner FOR UPDATE")
            yield
        finally:
            with contextlib.suppress(DatabaseError):  # the next statement reports a lost connection
                self.db.execute("COMMIT")

    def columns(self, table: str) -> list[str]:
        """A generated column is the dialect's own affair, and is left out."""
        sql = (
            "SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() "
            "AND table_name = ? AND extra <> 'STORED GENERATED'"
        )
        return self.db.column(sql, table)

    def drop_indexes(self, table: str) -> None:
        sql = (
            "SELECT DISTINCT index_name FROM information_schema.statistics "
            "WHERE table_schema = DATABASE() AND table_name = ? AND LEFT(index_name, 6) = 'fusee_'"
        )
        self._alter(table, [f"DROP INDEX {index}" for index in self.db.column(sql, table)])

    def hide_columns(self, table: str, names: list[str]) -> None:
        visible = [name for name in self.columns(table) if name in names]
        self._alter(table, [f"RENAME COLUMN {name} TO {_HIDDEN}{name}" for name in visible])

    def add_columns(self, table: Table) -> None:
        self._alter(table.name, [f"ADD COLUMN {column}" for column in self._missing(table)])

    def reshape(self, table: Table) -> None:
        from fusee.store.db.dialects.mysql import index_sql

        db, present = self.db, self.columns(table.name)
        changes = self._drops(table)
        for name, definition in table.columns.items():
            if _HIDDEN + name in present:
                changes.append(f"CHANGE COLUMN {_HIDDEN}{name} {db.column_sql(name, definition)}")
            elif definition.endswith(" NOT NULL"):
                changes.append(f"MODIFY COLUMN {db.column_sql(name, definition)}")
        changes += [f"ADD {index_sql(index)}" for index in table.indexes]
        changes += [f"ADD {db.check_sql(check)}" for check in table.checks]
        self._alter(table.name, changes)


def tables_of(db: Session) -> Tables:
    kinds: dict[str, type[Tables]] = {"sqlite": _SQLite, "postgres": _Postgres, "mysql": _MySQL}
    return kinds[db.dialect.name](db)
