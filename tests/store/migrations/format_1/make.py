"""Makes dump.jsonl by running Fusee 0.1, which it takes from git: `python make.py`."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

COMMIT = "483a8aa"
HERE = Path(__file__).resolve().parent
# Run by 0.1, on sessions with no connection.
PRINT_TABLES = """
import json
from fusee.store import schema
from fusee.store.dialects import mysql, postgres, sqlite

def statements(session_type, dialect_type, **attributes):
    session = object.__new__(session_type)
    vars(session).update(attributes, dialect=dialect_type)
    return [sql for table in schema.TABLES for sql in session.create_table(table)]

print(json.dumps({
    "sqlite": statements(sqlite.SQLiteSession, sqlite.SQLite),
    "postgres": statements(postgres.GuestSession, postgres.Postgres),
    "mariadb": statements(mysql.MySQLSession, mysql.MySQL, _is_maria=True),
    "mysql": statements(mysql.MySQLSession, mysql.MySQL, _is_maria=False),
}))
"""


def dump(folder):
    """The lines of the dump, each a kind and its data."""
    archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=HERE.parents[3])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    env = {
        "PYTHONPATH": f"{folder}/src:{HERE}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "FUSEE_DB": f"{folder}/shop.db",
        "SHOP_IN_TROUBLE": "1",
        "HOME": folder,
        "PATH": os.environ["PATH"],
        "TZ": "UTC",
    }

    def run(*arguments):
        output = subprocess.check_output([sys.executable, *arguments], cwd=folder, env=env)
        return json.loads(output)

    yield "jobs", run(HERE / "scenario.py")
    yield "made", time.time_ns() // 1000
    for kind, statements in run("-c", PRINT_TABLES).items():
        yield from (("ddl", [kind, statement]) for statement in statements)
    with closing(sqlite3.connect(env["FUSEE_DB"])) as connection:
        yield "last_ids", dict(connection.execute("SELECT name, seq FROM sqlite_sequence"))
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'fusee%'"
        for (table,) in connection.execute(names).fetchall():
            rows = connection.execute(f"SELECT * FROM {table}")
            yield "table", [table, [column[0] for column in rows.description]]
            yield from (("row", row) for row in rows)


def main():
    with tempfile.TemporaryDirectory() as folder:
        lines = [
            json.dumps(line, default=lambda data: {"hex": data.hex()}) for line in dump(folder)
        ]
    text = "\n".join(lines) + "\n"
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    private = {
        f"{folder}/src": "/srv/lib",
        folder: "/srv/shop",
        str(HERE): "/srv/shop",
        sys.prefix: "/srv/python",
        sys.base_prefix + "/lib": "/srv/python/lib",
        f'"{socket.gethostname()}': '"old-host',
        boot: "an-earlier-boot",
    }
    for real, shown in private.items():
        text = text.replace(real, shown)
    (HERE / "dump.jsonl").write_text(text)


if __name__ == "__main__":
    main()
