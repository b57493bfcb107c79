"""Runs a statement on a caller's PostgreSQL connection, whatever cursors and rows it prefers."""

import contextlib
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from fusee.store.db.dialects.postgres_text import read_text_leniently
from fusee.store.db.dialects.rows import tuples


def run(connection: Any, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
    """The rows and the row count."""
    if isinstance(connection, psycopg.Connection):
        with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
            _ask_for_text(cursor)
            cursor.execute(sql, values, prepare=False)  # it may lead through PgBouncer
            rows = cursor.fetchall() if cursor.description else []
            return rows, cursor.rowcount
    with contextlib.closing(connection.cursor()) as cursor:  # psycopg2, or a stand-in
        cursor.execute(sql, values)
        rows = tuples(cursor.fetchall()) if cursor.description else []
        return rows, cursor.rowcount


def _ask_for_text(cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any]) -> None:
    if cursor.connection.info.encoding == "ascii":
        read_text_leniently(cursor)


async def run_async(connection: Any, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
    async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
        _ask_for_text(cursor)
        await cursor.execute(sql, values, prepare=False)
        rows = await cursor.fetchall() if cursor.description else []
        return rows, cursor.rowcount
