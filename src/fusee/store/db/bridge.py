"""Runs a statement on a caller's PostgreSQL connection, whatever cursors and rows it prefers."""

import asyncio  # psycopg has imported it already
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from fusee.store.db.dialects.postgres_text import read_text_leniently
from fusee.store.db.dialects.rows import tuples


def run(connection: Any, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
    """The rows and the row count."""
    if isinstance(connection, Bridge):
        return connection.run(sql, values)
    if isinstance(connection, psycopg.Connection):
        with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
            _ask_for_text(cursor)
            cursor.execute(sql, values, prepare=False)  # it may lead through PgBouncer
            rows = cursor.fetchall() if cursor.description else []
            return rows, cursor.rowcount
    with connection.cursor() as cursor:  # psycopg2
        cursor.execute(sql, values)
        rows = tuples(cursor.fetchall()) if cursor.description else []
        return rows, cursor.rowcount


def _ask_for_text(cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any]) -> None:
    if cursor.connection.info.encoding == "ascii":
        read_text_leniently(cursor)


class Bridge:
    """Lets the store's plain code, in a thread, use an AsyncConnection."""

    def __init__(self, connection: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._connection = connection
        self._loop = loop
        self.autocommit = connection.autocommit
        self.info = connection.info
        self.abandoned = False

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        return asyncio.run_coroutine_threadsafe(self._run(sql, values), self._loop).result()

    async def _run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        if self.abandoned:  # the caller was cancelled, and may be in its next transaction by now
            raise asyncio.CancelledError
        async with psycopg.AsyncCursor(self._connection, row_factory=tuple_row) as cursor:
            _ask_for_text(cursor)
            await cursor.execute(sql, values, prepare=False)
            rows = await cursor.fetchall() if cursor.description else []
            return rows, cursor.rowcount
