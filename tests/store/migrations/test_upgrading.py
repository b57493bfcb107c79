"""How an upgrade goes: beside older nodes, other programs and kills, and on large tables."""

import contextlib
import os
import re
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from urllib.parse import urlsplit

import pytest
from support import format_1
from support.format_1 import JOBS, LAST_IDS, run_sql
from support.waiting import until

import fusee
from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.store.database import Database
from fusee.store.db import migrations, schema
from fusee.store.db.migrations import altering, to_format_2
from fusee.system.processes.presence import Presence

THREE = pytest.mark.databases("sqlite", "postgres", "mysql")
SQLITE = pytest.mark.databases("sqlite")
SHAPE = {
    "sqlite": ["SELECT type, name, tbl_name, sql FROM sqlite_master WHERE type <> 'table'"],
    "postgres": [
        "SELECT table_name, column_name, data_type, is_nullable, column_default, collation_name, "
        "is_identity FROM information_schema.columns WHERE table_schema = 'public'",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint "
        "WHERE connamespace = 'public'::regnamespace AND contype <> 'n'",
        "SELECT relname, reloptions::text FROM pg_class WHERE starts_with(relname, 'fusee')",
    ],
    "mysql": [
        "SELECT table_name, column_name, column_type, is_nullable, column_default, collation_name, "
        "extra, generation_expression FROM information_schema.columns "
        "WHERE table_schema = DATABASE()",
        "SELECT table_name, index_name, seq_in_index, column_name, non_unique "
        "FROM information_schema.statistics WHERE table_schema = DATABASE()",
        "SELECT constraint_name, check_clause FROM information_schema.check_constraints "
        "WHERE constraint_schema = DATABASE()",
    ],
}
INSERT = "INSERT INTO fusee_job (task, args) VALUES ('from_outside', '[]')"
# The statement with which a 0.1 node begins each turn. It exits if that finds no row.
RENEW_AS_0_1 = (
    "UPDATE fusee_owner SET turn = turn + 1 WHERE pid = 4242 "
    "AND (SELECT value FROM fusee_meta WHERE name = 'version') <= 1"
)


def use(address, **options):
    with closing(Database(address, **options)) as database:
        return database.read(migrations.version_of)


def shape(address, kind):
    found = {row for query in SHAPE[kind] for row in run_sql(address, query)}
    if kind == "sqlite":  # it keeps the text, to which it appends a new column
        for name, text in run_sql(
            address, "SELECT name, sql FROM sqlite_master WHERE type = 'table'"
        ):
            found |= {(name, part.strip()) for part in re.split(r"[(),]", text)}
    return found


def contents(address):
    """Without the ids that the step itself draws, which a second run draws again."""
    found = {}
    for table in schema.TABLES:
        drawn = table.name in ("fusee_start", "fusee_need")
        columns = [name for name in table.columns if not (drawn and name == "id")]
        rows = run_sql(address, f"SELECT {', '.join(columns)} FROM {table.name}")
        found[table.name] = sorted(rows, key=repr)
    return found


def drop_tables(address):
    for table in schema.TABLES:
        run_sql(address, f"DROP TABLE {table.name}")


def join_as_0_1(address, *, presence="none", host="far-host", expires=1 << 62):
    run_sql(
        address,
        "INSERT INTO fusee_owner (app, presence, host, pid, started, renewed, expires, info) "
        "VALUES ('other', ?, ?, 4242, 0, 0, ?, '{}')",
        presence,
        host,
        expires,
    )


def turns_of_0_1_node(address):
    run_sql(address, RENEW_AS_0_1)
    return run_sql(address, "SELECT turn FROM fusee_owner WHERE pid = 4242")[0][0]


@pytest.fixture
def after_each_write(monkeypatch):
    """Has a function called with each statement of Fusee's that changes something."""

    def install(database_kind, callback):
        session = import_module(f"fusee.store.db.drivers.{database_kind}.session").OwnSession
        run = session.run

        def watched(self, sql, values):
            result = run(self, sql, values)
            if sql.startswith(("INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP")):
                callback(sql)
            return result

        monkeypatch.setattr(session, "run", watched)
        monkeypatch.setattr(session, "send", session.execute)

    return install


@THREE
def test_an_upgraded_schema_equals_a_fresh_one(database, database_kind):
    """If this fails, schema.py has changed: add a step to migrations.STEPS that does the same."""
    format_1.load(database)
    assert use(database) == migrations.current_format()
    upgraded, versions = shape(database, database_kind), contents(database)["fusee_meta"]
    drop_tables(database)
    use(database)
    assert upgraded == shape(database, database_kind) and len(upgraded) > 100
    assert versions == contents(database)["fusee_meta"] == [("compatible", 2), ("version", 2)]


class Killed(BaseException):
    """Nothing handles it, so the connection closes with no further statement."""


@pytest.mark.long
@THREE
def test_it_can_be_killed_at_any_point(database, database_kind, after_each_write, monkeypatch):
    now = time.time_ns() // 1000
    format_1.load(database, now)
    use(database)
    expected = contents(database), shape(database, database_kind)
    drop_tables(database)
    format_1.load(database, now)
    monkeypatch.setattr(to_format_2, "BATCH", 20)
    survived, this_run = set(), Counter()
    stride = 1 if database_kind == "mysql" else 4  # elsewhere each run starts from the beginning

    def kill_at_a_new_statement(sql):
        this_run[sql] += 1
        if (sql, this_run[sql]) not in survived:
            survived.add((sql, this_run[sql]))
            if len(survived) % stride == 0:
                raise Killed

    after_each_write(database_kind, kill_at_a_new_statement)
    kills = 0
    while True:
        this_run.clear()
        with contextlib.suppress(Killed):
            use(database)
            break
        kills += 1
        if kills % 5 == 0:
            run_sql(database, INSERT)

    inserted = run_sql(database, "SELECT id FROM fusee_job WHERE task = 'from_outside'")
    assert kills * stride > 30 and len(inserted) == kills // 5
    assert min(inserted)[0] > LAST_IDS["fusee_job"]
    run_sql(database, "DELETE FROM fusee_job WHERE task = 'from_outside'")
    assert (contents(database), shape(database, database_kind)) == expected


@pytest.mark.long
@pytest.mark.databases("mysql")
def test_0_1_is_shut_out_from_the_first_change(database, after_each_write):
    """Only on MySQL can others see an upgrade that is under way."""
    format_1.load(database)
    join_as_0_1(database, expires=0)
    producer_fails = []

    def act_as_0_1(sql):
        if sql.startswith("ALTER") or producer_fails:
            assert turns_of_0_1_node(database) == 0
        if sql.startswith("UPDATE"):
            with pytest.raises(Exception, match=r"Unknown column|fusee_job_waits_with_reason"):
                run_sql(database, "INSERT INTO fusee_job (task, size, state) VALUES ('a', 2, 3)")
            producer_fails.append(sql)

    after_each_write("mysql", act_as_0_1)
    assert use(database) == 2 and producer_fails


@THREE
def test_a_node_that_joins_during_the_check_gets_no_turn(database, monkeypatch):
    format_1.load(database)
    stamp, joining = migrations._stamp, []

    def start_a_node():
        join_as_0_1(database)
        return turns_of_0_1_node(database)

    def stamp_late(db, **values):
        if not joining:
            joining.append(pool.submit(start_a_node))
            with pytest.raises(TimeoutError):
                joining[0].result(0.3)
        stamp(db, **values)

    monkeypatch.setattr(migrations, "_stamp", stamp_late)
    with ThreadPoolExecutor() as pool:
        assert use(database) == 2 and joining[0].result() == 0


@THREE
def test_it_refuses_while_a_node_on_this_machine_lives(database, database_kind):
    format_1.load(database)
    presence = Presence.create(Database(database).dialect.run_folder(), "other")
    lease_end = 0 if database_kind == "sqlite" else 1 << 62  # on SQLite only its lock counts
    join_as_0_1(database, presence=presence.key, host=socket.gethostname(), expires=lease_end)
    command = [sys.executable, "-m", "fusee", "--db", database, "migrate"]

    refused = subprocess.run(command, capture_output=True, text=True)
    said = " ".join(refused.stderr.split())
    assert refused.returncode and "Traceback" not in said
    assert f"node 2 (PID 4242 on {socket.gethostname()}). Stop them" in said
    assert turns_of_0_1_node(database) == 1

    os.close(presence._fd)  # as its death would
    done = subprocess.run(command, capture_output=True, text=True)
    assert "is up to date, at schema version 2" in done.stdout, done
    assert turns_of_0_1_node(database) == 1


@SQLITE
def test_a_backup_before_the_upgrade_leaves_both_files_to_the_older_release(database, tmp_path):
    format_1.load(database)
    (tmp_path / "fusee.toml").touch()
    command = [sys.executable, "-m", "fusee", "--db", database, "backup", "copy.db"]
    subprocess.run(command, cwd=tmp_path, check=True)
    for path in database, str(tmp_path / "copy.db"):
        assert run_sql(path, "SELECT value FROM fusee_meta WHERE name = 'version'") == [(1,)]


def test_a_node_on_another_machine_counts_until_its_lease_ends(server_database):
    format_1.load(server_database)
    join_as_0_1(server_database)
    with pytest.raises(DatabaseError, match=r"use it: node 2 \(PID 4242 on far-host\)\. Stop"):
        use(server_database)
    run_sql(server_database, "UPDATE fusee_owner SET expires = 0")
    assert use(server_database) == 2


def test_processes_that_start_together_upgrade_it_once(database):
    format_1.load(database)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, [database] * 4)) == [2] * 4
    assert run_sql(database, "SELECT count(*) FROM fusee_start") == [(3,)]


@THREE
def test_ids_are_not_used_again(database):
    format_1.load(database)
    use(database)
    run_sql(database, INSERT)
    [(job,)] = run_sql(database, "SELECT max(id) FROM fusee_job")
    run_sql(
        database,
        "INSERT INTO fusee_schedule (app, name, origin, zone, declared, created, changed, switch) "
        "VALUES ('a', 'a', 'stored', 'UTC', '{}', 0, 0, 'on')",
    )
    [(schedule,)] = run_sql(database, "SELECT max(id) FROM fusee_schedule")
    assert job > LAST_IDS["fusee_job"] > max(JOBS.values())
    assert schedule > LAST_IDS["fusee_schedule"]


@THREE
def test_of_two_jobs_that_held_one_key_the_later_keeps_it(database):
    """They differed by a marker, since a release had changed their task's `unique_until`."""
    format_1.load(database)
    insert = "INSERT INTO fusee_job (task, queue, lane, unique_key) VALUES ('two', 'q', 'wq', ?)"
    for key in "a.1", "a.1+", "b.1+", "b.1":
        run_sql(database, insert, key)
    use(database)
    select = "SELECT unique_key, holds_key FROM fusee_job WHERE task = 'two' ORDER BY id"
    assert run_sql(database, select) == [("a.1", None), ("a.1", 1), ("b.1", None), ("b.1", 1)]


def test_a_program_that_may_only_insert_goes_on_meanwhile(server_database, server_kind):
    format_1.load(server_database)
    url = urlsplit(server_database)
    user = f"shop_{url.path[1:]}"
    if server_kind == "postgres":
        account = user
        run_sql(server_database, f"CREATE USER {account} PASSWORD 'secret'")
    else:
        account = f"{user}@'{url.hostname}'"
        run_sql(server_database, f"CREATE USER {account} IDENTIFIED BY 'secret'")
    run_sql(server_database, f"GRANT INSERT (task, args, options) ON fusee_job TO {account}")
    own_url = url._replace(netloc=f"{user}:secret@{url.hostname}:{url.port}").geturl()
    upgraded, inserted = threading.Event(), []

    def insert():
        with closing(format_1.connect(own_url)) as connection:
            while not upgraded.wait(0.005):
                inserted.append(connection.cursor().execute(INSERT))

    with ThreadPoolExecutor() as pool:
        program = pool.submit(insert)
        try:
            until(lambda: inserted or program.done())
            use(server_database)
        finally:
            upgraded.set()
        program.result()
    run_sql(own_url, INSERT)
    count = "SELECT count(*) FROM fusee_job WHERE task = 'from_outside' AND lane_kind = 0"
    assert run_sql(server_database, count) == [(len(inserted) + 1,)]


def test_an_open_transaction_ends_the_wait_with_advice(server_database, monkeypatch):
    format_1.load(server_database)
    monkeypatch.setattr(altering, "LOCK_WAIT", 1)
    with closing(format_1.connect(server_database)) as connection:
        connection.cursor().execute("BEGIN")
        connection.cursor().execute(INSERT)
        with pytest.raises(DatabaseUnavailable, match="End any open transaction"):
            use(server_database)
        connection.cursor().execute("COMMIT")
    assert use(server_database) == 2
    assert run_sql(server_database, "SELECT 1 FROM fusee_job WHERE task = 'from_outside'")


def test_a_step_may_take_longer_than_a_nodes_statements(server_database, server_kind, monkeypatch):
    use(server_database)
    sleep = "SELECT pg_sleep(2.3)" if server_kind == "postgres" else "SELECT SLEEP(2.3)"
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, lambda db: db.query(sleep)])
    assert use(server_database, patience=0.1, lease=1) == 3


@SQLITE
def test_memory_does_not_grow_with_the_tables(database):
    format_1.load(database)
    numbers = "WITH RECURSIVE n(id) AS (SELECT 100 UNION ALL SELECT id + 1 FROM n LIMIT 15000)"
    run_sql(
        database,
        f"{numbers} INSERT INTO fusee_job (id, task, queue, lane, unique_key) "
        "SELECT id, 'add', 'default', 'wdefault', id || '+' FROM n",
    )
    run_sql(
        database,
        "INSERT INTO fusee_history (id, app, task, state, created, attempt, finished, unique_key) "
        "SELECT -id, app, task, 6, 0, 1, 0, unique_key FROM fusee_job",
    )
    tracemalloc.start()
    try:
        use(database)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000  # all rows at once take 13 MB
    finally:
        tracemalloc.stop()


@SQLITE
def test_rows_that_another_program_has_botched_do_not_stop_it(database):
    format_1.load(database)
    botched = {
        "state": "2",
        "state, owner": "4, 7",
        "state, due": "99, 'soon'",
        "id, lane": "-5, x'ff'",
        "lane, gate, app": "'w', '1||', 7",
        "options, unique_key": "x'ff', x'ff'",
        "options, queue": """'{"gate_key": [1]}', 5""",
        "options, error": "CAST(x'ff' AS TEXT), CAST(x'ff' AS TEXT)",
    }
    for columns, values in botched.items():
        run_sql(database, f"INSERT INTO fusee_job (task, {columns}) VALUES ('botched', {values})")
    use(database)
    found = run_sql(database, "SELECT state, lane_kind FROM fusee_job WHERE task = 'botched'")
    assert found == [(1, 0)] * len(botched)


@SQLITE
def test_a_users_own_triggers_views_and_indexes_stay(database):
    format_1.load(database)
    with closing(format_1.connect(database)) as connection:
        connection.create_function("own_function", 1, str)
        connection.executescript(f"""
            CREATE TABLE orders (id);
            CREATE TABLE audit (task);
            CREATE TRIGGER ordered AFTER INSERT ON orders BEGIN {INSERT}; END;
            CREATE TRIGGER audited AFTER INSERT ON fusee_job
                BEGIN INSERT INTO audit VALUES (new.task || ' NOW?'); END;
            CREATE VIEW backlog AS SELECT own_function(task) AS task FROM fusee_job;
            CREATE INDEX by_task ON fusee_job (task);
        """)
        use(database)
        connection.execute("INSERT INTO orders VALUES (1)")
        assert connection.execute("SELECT * FROM audit").fetchall() == [("from_outside NOW?",)]
        assert ("from_outside",) in connection.execute("SELECT * FROM backlog").fetchall()
        connection.execute("DROP INDEX by_task")


@pytest.fixture
def caller(tmp_path):
    """An app on a file of format 1, and the user's connection to it, which holds the write lock."""
    path = str(tmp_path / "shop.db")
    format_1.load(path)
    run_sql(path, "CREATE TABLE orders (id, job REFERENCES fusee_job ON DELETE CASCADE)")
    with closing(sqlite3.connect(path)) as connection, closing(fusee.App(path)) as app:
        yield path, app, connection


def version_and_orders(path):
    sql = "SELECT value, (SELECT count(*) FROM orders) FROM fusee_meta WHERE name = 'version'"
    return run_sql(path, sql)[0]


def test_it_can_be_part_of_a_callers_sqlite_transaction(caller):
    path, app, connection = caller
    connection.text_factory, connection.row_factory = bytes, sqlite3.Row
    for end, outcome in (connection.rollback, (1, 0)), (connection.commit, (2, 1)):
        connection.execute("INSERT INTO orders VALUES (1, NULL)")
        job = app.enqueue("add", [1, 2], connection=connection)
        end()
        assert version_and_orders(path) == outcome
    assert job.state == "ready" and connection.text_factory is bytes
    assert app.job(JOBS["last step"]).state == "blocked"


@pytest.mark.parametrize("obstacle", ["open cursor", "foreign key"])
def test_a_failure_there_leaves_the_callers_transaction_as_it_was(caller, obstacle):
    path, app, connection = caller
    connection.execute(f"PRAGMA foreign_keys = {obstacle == 'foreign key'}")
    connection.execute("INSERT INTO orders VALUES (1, ?)", [JOBS["ready"]])
    before = shape(path, "sqlite")
    with closing(connection.execute("SELECT * FROM fusee_gate")) as rows:
        if obstacle != "open cursor":
            rows.fetchall()
        with pytest.raises(DatabaseError, match=r"[Rr]un `fusee migrate`"):
            app.enqueue("add", [1, 2], connection=connection)
    connection.commit()
    assert version_and_orders(path) == (1, 1) and shape(path, "sqlite") == before
    assert use(path) == 2 and version_and_orders(path) == (2, 1)
