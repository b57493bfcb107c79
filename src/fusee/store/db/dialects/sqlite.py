"""SQLite, through the standard library: a second copy of SQLite would drop the user's locks."""

import os
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec.json import encode

from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.model.states import BLOCKED
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.dialect import Dialect, Listener
from fusee.store.db.dialects.rows import Joined, Row, batches
from fusee.store.db.schema import Table
from fusee.system.files import access
from fusee.system.ipc import doorbell
from fusee.timing import moments

_RING_GAP = 0.001  # a node that was woken looks again soon, so it misses nothing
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

    def __init__(self, path: str, durable: bool) -> None:
        super().__init__(durable)
        self.shown = path
        self.path = os.path.realpath(path)
        self._folder = self.path + "-run"
        self._rang = 0.0

    def now_sql(self) -> str:
        """SQLite's own clock stops at milliseconds, so `datetime.now()` would lie in its future."""
        return f"?{_NOW}"

    def connect(self, create: bool, patience: float, lease: float) -> Session:
        from fusee.store.db.dialects.sqlite_own import OwnSession

        try:
            self._check_place()
            if not os.path.exists(self.path):
                self._create(create)
            return OwnSession(self, patience, for_node=bool(lease))
        except (OSError, sqlite3.Error) as error:
            raise self.explain(error) from None

    def _check_place(self) -> None:
        if kind := access.network_file_system(self.path):
            raise DatabaseError(
                f"{self.shown} is on a network file system ({kind}), where SQLite cannot lock "
                "safely. Put it on a local disk, or use PostgreSQL or MySQL."
            )
        if os.path.isdir(self.path):
            raise DatabaseError(f"{self.shown} is a folder; give the path of a database file.")
        # SQLite would leave read-only side files, which go on refusing after a chmod of the file.
        unopened = os.path.exists(self.path) and not os.path.exists(self.path + "-wal")
        if unopened and not os.access(self.path, os.W_OK):
            raise PermissionError("it is read-only")

    def _create(self, allowed: bool) -> None:
        if not allowed:
            raise DatabaseError(
                f"There is no database at {self.shown}. Check the path, or make it with "
                "`fusee add`, `fusee run` or `fusee migrate`."
            )
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        access.create_private(self.path)

    def explain(self, error: Exception) -> DatabaseError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if isinstance(error, sqlite3.IntegrityError):
            return DatabaseError(f"{self.shown} refused a change: {error}.")
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return self.busy()
        if code == sqlite3.SQLITE_NOTADB:
            return DatabaseError(f"{self.shown} is not a SQLite database; give another path.")
        if code == sqlite3.SQLITE_CORRUPT:
            return DatabaseError(
                f"{self.shown} is damaged ({error}). Restore a backup, or save what is left with "
                "the sqlite3 program's .recover command."
            )
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM) or isinstance(
            error, PermissionError
        ):
            return DatabaseError(
                f"{self.shown} cannot be written ({error}). This user needs to write the file, "
                "its folder, and any -wal and -shm files beside it."
            )
        passing = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        if code in passing or access.is_shortage(error):
            return DatabaseUnavailable(
                f"{self.shown} cannot be used now ({error}). Check the free disk space, the limit "
                "on open files, and that this user may write the file and its folder."
            )
        return DatabaseError(f"{self.shown}: {error}")

    def busy(self) -> DatabaseError:
        return DatabaseUnavailable(
            f"Another connection has kept {self.shown} busy for too long, so nothing was stored. "
            "If it is your own open transaction, pass it as connection=."
        )

    def visit(self, connection: Any) -> Session | None:
        if not isinstance(connection, sqlite3.Connection):
            return None
        return SQLiteSession(self, connection)

    def run_folder(self) -> str:
        access.make_side_folder(self._folder, self.path)
        return self._folder

    def listen(self, key: str) -> Listener | None:
        return doorbell.Doorbell(self.run_folder(), key)

    def ring(self) -> None:
        if (now := time.perf_counter()) - self._rang > _RING_GAP:
            self._rang = now
            doorbell.ring(self._folder)

    def is_private(self) -> bool:
        return not access.others_can_write(self.path)


class SQLiteSession(Session):
    dialect: SQLite

    def __init__(self, dialect: SQLite, connection: sqlite3.Connection) -> None:
        super().__init__(dialect)
        self.connection = connection
        self._cursor = connection.cursor()
        self._cursor.row_factory = None

    def translate(self, sql: str) -> str:
        sql = re.sub(r" FOR UPDATE( SKIP LOCKED)?", "", sql)  # a writer has the whole file
        # A failed statement ends its transaction anyway, so it needs no journal of its own.
        sql = re.sub(r"^(UPDATE|INSERT(?= INTO fusee_history))", r"\1 OR FAIL", sql)
        return sql.replace("IN ?", "IN (SELECT value FROM json_each(?))")

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        if "json_each" in sql:
            values = [encode(v).decode() if type(v) is list else v for v in values]
        if _NOW in sql:
            now, given = self.now(), iter(values)
            values = [now if rest.startswith(_NOW) else next(given) for rest in sql.split("?")[1:]]
        cursor = self._cursor.execute(sql, values)
        return cursor.fetchall(), cursor.rowcount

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
            if connection.isolation_level is None or getattr(connection, "autocommit", 0) is True:
                return False
            self.begin()  # as the driver would at our first insert
        return True

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def first_blocked(self, app: str, gates: list[str], count: int) -> list[int]:
        front = (
            "SELECT id FROM fusee_job INDEXED BY fusee_job_gate WHERE gate = g.value "
            f"AND state = {BLOCKED} AND app = ? ORDER BY place, id LIMIT ?"
        )
        sql = f"SELECT j.id FROM json_each(?) g CROSS JOIN fusee_job j WHERE j.id IN ({front})"
        return self.column(sql, gates, app, count)

    def _joined(self, table: str, names: Sequence[str], rows: Sequence[Row]) -> Iterator[Joined]:
        columns = {name: f"json_extract(v.value, '$[{n}]')" for n, name in enumerate(names)}
        for batch in batches(rows, 10_000, 1 << 24):
            yield Joined(
                "json_each(?) v", f"t.id = {columns['id']}", columns, [encode(batch).decode()]
            )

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
            sql = _insertion(table, (*shared, *columns), ending, True)
            for batch in batches(rows, 10_000, 1 << 24):
                self.run(sql, (*fixed, [row[0] for row in batch]))
        else:
            sql = _insertion(table, (*shared, *columns), ending, False)
            if len(rows) > 1:
                self.run_many(sql, ((*fixed, *row) for row in rows[:-1]))
            self.run(sql, (*fixed, *rows[-1]))
        last = self._cursor.lastrowid or 0
        return list(range(last - len(rows) + 1, last + 1)) if ids else []

    def create_table(self, table: Table) -> Iterator[str]:
        # Each entry of an index ends in its row's id anyway, and sorts by it.
        indexes = [i._replace(columns=i.columns.removesuffix(", id")) for i in table.indexes]
        statements = super().create_table(table._replace(indexes=tuple(indexes)))
        yield next(statements) + " WITHOUT ROWID" * (table.name in ("fusee_tally", "fusee_link"))
        yield from statements


@lru_cache(maxsize=256)
def _insertion(table: str, names: tuple[str, ...], ending: str, from_list: bool) -> str:
    marks = "?, " * (len(names) - 1)
    rows = (
        f"SELECT {marks}value FROM json_each(?) WHERE true" if from_list else f"VALUES ({marks}?)"
    )
    return f"INSERT INTO {table} ({', '.join(names)}) {rows}{ending}"
