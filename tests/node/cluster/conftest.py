"""Machines that share nothing but a database, and a network between them that can fail."""

import itertools
import sqlite3
import sys
from contextlib import closing

import pytest
from support import sql
from support.proxy import Proxy


@pytest.fixture
def machine(tmp_path):
    """Each call gives another machine's environment, where no file tells who is alive."""
    numbers = itertools.count(1)
    return lambda: {"FUSEE_STATE_DIR": str(tmp_path / f"machine-{next(numbers)}")}


@pytest.fixture
def proxy():
    with Proxy() as proxy:
        yield proxy


@pytest.fixture
def fusee_command():
    return lambda database, *words: [sys.executable, "-m", "fusee", "--db", database, *words]


@pytest.fixture
def run_sql():
    """One statement on any database, from outside Fusee."""

    def run(database, statement, values=()):
        if "://" in database:
            return sql.query(database, statement.replace("?", "%s"), values or None)
        with closing(sqlite3.connect(database, timeout=30, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()

    return run
