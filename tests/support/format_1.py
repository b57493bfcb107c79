"""Loads the database that Fusee 0.1 wrote into an empty one of any kind, by its plain driver."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from support import sql

FOLDER = Path(__file__).parents[1] / "store" / "migrations" / "format_1"
_LINES = [json.loads(line) for line in (FOLDER / "dump.jsonl").read_text().splitlines()]
_FACTS = dict(_LINES)
JOBS = _FACTS["jobs"]  # ids by label
LAST_IDS = _FACTS["last_ids"]  # by table
_YEAR = 365 * 86400 * 10**6


def connect(address):
    """An autocommit connection of the plain driver."""
    if "://" in address:
        return sql.connect(address)
    return sqlite3.connect(address, timeout=30, isolation_level=None)


def run_sql(address, statement, *values):
    if "://" in address:
        return sql.query(address, statement.replace("?", "%s"), values or None)
    with closing(connect(address)) as connection:
        return connection.execute(statement, values).fetchall()


def tables():
    """Each table's column names and rows, by its name."""
    found = {}
    for kind, data in _LINES:
        if kind == "table":
            name, columns = data
            found[name] = columns, []
        elif kind == "row":
            found[name][1].append(data)
    return found


def load(address, now=None):
    """Its times move, as if it had been written just before `now`."""
    shift = (now or time.time_ns() // 1000) - _FACTS["made"]

    def restored(value):
        if isinstance(value, dict):
            return bytes.fromhex(value["hex"])
        is_time = isinstance(value, int) and abs(value - _FACTS["made"]) < _YEAR
        return value + shift if is_time else value

    with closing(connect(address)) as connection, closing(connection.cursor()) as cursor:
        kind = _kind_of(address, connection)
        if kind == "sqlite":
            cursor.execute("PRAGMA journal_mode = WAL")
        cursor.execute("BEGIN")
        for line, data in _LINES:
            if line == "ddl" and data[0] == kind:
                cursor.execute(data[1])
        for table, (columns, rows) in tables().items():
            marks = ", ".join(["?" if kind == "sqlite" else "%s"] * len(columns))
            statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
            cursor.executemany(statement, [[restored(value) for value in row] for row in rows])
        for table, last in LAST_IDS.items():
            if kind == "sqlite":
                cursor.execute(f"UPDATE sqlite_sequence SET seq = {last} WHERE name = '{table}'")
            elif kind == "postgres":
                cursor.execute(f"SELECT setval('{table}_id_seq', {last})")
            else:
                cursor.execute(f"ALTER TABLE {table} AUTO_INCREMENT = {last + 1}")
        cursor.execute("COMMIT")


def _kind_of(address, connection):
    if not address.startswith("mysql"):
        return "postgres" if "://" in address else "sqlite"
    return "mariadb" if "MariaDB" in connection.get_server_info() else "mysql"
