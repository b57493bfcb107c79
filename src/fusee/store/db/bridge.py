"""Runs a statement on a caller's PostgreSQL connection, whatever cursors and rows it prefers."""

import asyncio  # psycopg has imported it already
from collections.abc import Sequence
from typing import Any

from fusee.store.db.dialects.rows import tuples


def run(connection: Any, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
    import psycopg
    from psycopg.rows import tuple_row

    if isinstance(connection, Bridge):
        return connection.run(sql, values)
    if isinstance(connection, psycopg.Connection):
        with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
            cursor.execute(sql, values, prepare=False)  # it may lead through PgBouncer
            return cursor.fetchall() if cursor.description else [], cursor.rowcount
    with connection.cursor() as cursor:  # psycopg2
        cursor.execute(sql, values)
        return tuples(cursor.fetchall()) if cursor.description else [], cursor.rowcount


class Bridge:
    """Lets the store's plain code, in a thread, use an AsyncConnection."""

    def __init__(self, connection: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._connection, self._loop = connection, loop
        self.autocommit, self.info = connection.autocommit, connection.info
        self.abandoned = False

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        return asyncio.run_coroutine_threadsafe(self._run(sql, values), self._loop).result()

    async def _run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        from psycopg import AsyncCursor
        from psycopg.rows import tuple_row

        if self.abandoned:  # the caller was cancelled, and may be in its next transaction by now
            raise asyncio.CancelledError
        async with AsyncCursor(self._connection, row_factory=tuple_row) as cursor:
            await cursor.execute(sql, values, prepare=False)
            return await cursor.fetchall() if cursor.description else [], cursor.rowcount
