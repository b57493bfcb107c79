"""Runs a statement on a caller's asynchronous connection, whichever driver it is of."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

from fusee.errors import UsageError
from fusee.store.db.statements import Answer, Statement, with_numbered_marks


class AsyncConnection(ABC):
    def __init__(self, raw: Any) -> None:
        self.raw = raw  # This is the driver's own connection.

    @abstractmethod
    async def run(self, statement: Statement) -> Answer: ...

    def backend_in_transaction(self) -> int | None:
        """The server's process, on PostgreSQL, if there is a transaction to join."""
        return None


class _WithCursors(AsyncConnection):
    """aiosqlite, aiomysql and asyncmy."""

    async def run(self, statement: Statement) -> Answer:
        async with self.raw.cursor() as cursor:
            execute = cursor.executemany if statement.is_many else cursor.execute
            await execute(statement.sql, statement.values)
            rows = list(await cursor.fetchall()) if cursor.description else []
            return Answer(rows, cursor.rowcount, cursor.lastrowid)


class _Psycopg(AsyncConnection):
    def backend_in_transaction(self) -> int | None:
        info = self.raw.info
        is_idle = self.raw.autocommit and info.transaction_status.name == "IDLE"
        return None if is_idle else int(info.backend_pid)

    async def run(self, statement: Statement) -> Answer:
        from fusee.store.db import bridge  # which imports psycopg

        return Answer(*await bridge.run_async(self.raw, statement.sql, statement.values))


class Asyncpg(AsyncConnection):
    """It gives no row counts, which nothing that only inserts has a use for."""

    def has_transaction(self) -> bool:
        return bool(self.raw.is_in_transaction())

    def backend_in_transaction(self) -> int | None:
        return self.raw.get_server_pid() if self.has_transaction() else None

    async def run(self, statement: Statement) -> Answer:
        return Answer(await self.raw.fetch(with_numbered_marks(statement.sql), *statement.values))


class _AsyncpgInSQLAlchemy(Asyncpg):
    """SQLAlchemy sends BEGIN only with its own first statement, so ours must pass through it."""

    def __init__(self, pooled: Any, connection: Any) -> None:
        super().__init__(pooled.driver_connection)
        self._adapter = pooled.dbapi_connection
        self._connection = connection

    def has_transaction(self) -> bool:
        return not self._adapter.autocommit or super().has_transaction()

    async def run(self, statement: Statement) -> Answer:
        sql, values = with_numbered_marks(statement.sql), tuple(statement.values)
        # In a list, or a first value that is a list would be taken for a row of values.
        result = await self._connection.exec_driver_sql(sql, [values])
        return Answer(list(result) if result.returns_rows else [])


_BY_PACKAGE: dict[str, type[AsyncConnection]] = {
    "asyncpg": Asyncpg,
    "psycopg": _Psycopg,
    "aiosqlite": _WithCursors,
    "aiomysql": _WithCursors,
    "asyncmy": _WithCursors,
}


@lru_cache(maxsize=64)
def _kind_for(driver_class: type) -> type[AsyncConnection]:
    for base in driver_class.__mro__:
        kind = _BY_PACKAGE.get(base.__module__.partition(".")[0])
        if kind and base.__name__ in ("Connection", "AsyncConnection", "PoolConnectionProxy"):
            return kind
    raise UsageError(
        f"connection leads to a {driver_class.__module__}.{driver_class.__name__}, which is no "
        f"connection of a driver that Fusee can join ({', '.join(_BY_PACKAGE)}). Pass one of "
        "those, or enqueue after the commit."
    )


async def inside(given: Any) -> AsyncConnection:
    """For a driver's connection, or a SQLAlchemy session or connection on one."""
    if hasattr(type(given), "get_bind"):  # a SQLAlchemy session
        given = await given.connection()
    if not hasattr(type(given), "get_raw_connection"):
        return _kind_for(given.__class__)(given)
    if not given.in_transaction():
        await given.begin()  # or its commit() would see nothing to commit
    pooled = await given.get_raw_connection()
    kind = _kind_for(pooled.driver_connection.__class__)
    return (
        _AsyncpgInSQLAlchemy(pooled, given) if kind is Asyncpg else kind(pooled.driver_connection)
    )
