"""Schema versions, and the copy from SQLite to a server."""

import os
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest
from support.manual import examples

import fusee
from fusee.admin.operations.moving import copy_store
from fusee.cli.main import main
from fusee.errors import DatabaseError, FuseeError, UsageError
from fusee.store.database import Database
from fusee.store.db import liveness, migrations, schema

THREE = pytest.mark.databases("sqlite", "postgres", "mysql")
APP = """
    @app.task(retry=0)
    def work(text):
        print("printed \\0 é", end="")
        fusee.current().progress(0.5, 2)
        assert text != "bad"
        return text

    @app.task
    def stuck():
        note("start")
        hold("go")

    @app.schedule(every="1h")
    def hourly(): ...
"""


def use(address):
    with closing(Database(address)) as database:
        return database.read(migrations.version_of)


@THREE
def test_a_step_that_only_adds_stops_no_older_code(project, monkeypatch, run_sql):
    shop = project.load(APP)
    job = shop.work.using(delay="1h").enqueue("kept")
    node = project.start()

    def step(db):
        db.execute("ALTER TABLE fusee_job ADD COLUMN colour BIGINT DEFAULT 7")

    with monkeypatch.context() as newer:
        newer.setattr(migrations, "STEPS", [*migrations.STEPS, step])
        assert use(project.database) == use(project.database) == migrations.current_format()
    assert run_sql(project.database, "SELECT id, colour FROM fusee_job") == [(job.id, 7)]
    with closing(fusee.App(project.database)) as older:
        assert older.enqueue(shop.work.name, ["later"]).result(20) == "later"
    assert node.stop() == 0


@THREE
def test_a_breaking_step_waits_for_older_nodes_and_then_stops_older_code(project, monkeypatch):
    project.load(APP).work.using(delay="1h").enqueue("kept")
    node = project.start()

    @migrations.Breaking
    def step(db):
        db.execute("ALTER TABLE fusee_job RENAME COLUMN size TO bytes")

    with monkeypatch.context() as newer:
        newer.setattr(migrations, "STEPS", [*migrations.STEPS, step])
        with pytest.raises(DatabaseError, match=f"PID {node.pid} .*Stop them"):
            use(project.database)
        assert node.stop() == 0
        assert use(project.database) == migrations.current_format()
    for app in project.app, fusee.App(project.database):  # with a connection open, and without
        with pytest.raises(DatabaseError, match="upgrade Fusee here too"):
            app.enqueue("work")


@THREE
def test_a_node_that_was_taken_for_dead_exits_after_a_breaking_step(project, monkeypatch):
    project.load(APP)
    node = project.start(lease=2)
    with monkeypatch.context() as newer:
        newer.setattr(liveness, "is_gone", lambda dialect, **row: True)
        newer.setattr(migrations, "STEPS", [*migrations.STEPS, migrations.Breaking(lambda db: 0)])
        use(project.database)
    assert node.wait() != 0 and "upgrade Fusee here too" in node.log()


@THREE
def test_migrate_sets_up_a_database(database, fusee_command):
    done = subprocess.run(fusee_command(database, "migrate"), capture_output=True, text=True)
    assert (done.returncode, "is up to date" in done.stdout) == (0, True)
    with closing(Database(database, create=False)) as made:
        assert made.read(migrations.version_of) == len(migrations.STEPS)


def contents(address, run_sql):
    reads = {t.name: f"SELECT {', '.join(t.columns)} FROM {t.name}" for t in schema.TABLES}
    return {name: sorted(run_sql(address, sql), key=repr) for name, sql in reads.items()}


def test_a_copy_has_every_row_and_its_jobs_go_on(local, server_database, fusee_command, run_sql):
    shop = local.load(APP)
    done, failed = shop.work.enqueue("😀 'a' \\ %s ?"), shop.work.enqueue("bad")
    local.app.drain()
    local.app.pause("slow")
    stuck = shop.stuck.enqueue()
    node = local.start(lease=1)
    local.wait("start")
    with pytest.raises(FuseeError, match=f"in use by node .*PID {node.pid}"):
        copy_store(local.app.store, server_database)
    node.kill(everything=True)
    waiting = local.app.chain(shop.work.step("first"), shop.work.step("second"))
    with closing(fusee.App(local.database, name="other")) as other:
        with other.lock("import") as lock, pytest.raises(FuseeError, match="is held by"):
            copy_store(local.app.store, server_database)
        other.enqueue("elsewhere")
        last = other.enqueue("pruned").id
    run_sql(local.database, "DELETE FROM fusee_job WHERE id = ?", [last])
    before = contents(local.database, run_sql)

    command = fusee_command(local.database, "migrate", "--to", server_database)
    copied = subprocess.run(command, capture_output=True, text=True)
    assert "Copied 4 unfinished jobs, 2 finished jobs and 1 schedules" in copied.stdout, copied
    assert ":***@" in copied.stdout
    assert main(["--db", local.database, "migrate", "--reopen"]) == 0
    assert contents(server_database, run_sql) == contents(local.database, run_sql) == before
    with pytest.raises(FuseeError, match="in use already"):
        copy_store(local.app.store, server_database)

    local.app.registry.database = server_database
    local.release("go")
    local.start(database=server_database)
    assert shop.work.enqueue("new").id > last
    assert (done.result(), failed.state) == ("😀 'a' \\ %s ?", "failed")
    assert stuck.result(20) is None and waiting.result(20) == "second"
    with local.app.lock("import") as later:
        assert later.token > lock.token


def test_a_failed_copy_leaves_nothing_and_can_be_repeated(local, server_database, run_sql):
    shop = local.load(APP)
    shop.work.enqueue_many({"text": "x" * 500_000} for _ in range(100))
    run_sql(local.database, "INSERT INTO fusee_job (task, priority) VALUES ('work', 'high')")
    with pytest.raises(DatabaseError, match="A row of fusee_job cannot be copied"):
        copy_store(local.app.store, server_database)
    assert run_sql(server_database, "SELECT count(*) FROM fusee_job") == [(0,)]
    run_sql(local.database, "DELETE FROM fusee_job WHERE priority = 'high'")
    tracemalloc.start()
    try:
        assert copy_store(local.app.store, server_database)["fusee_job"] == 100
        assert tracemalloc.get_traced_memory()[1] < 35_000_000  # of 50 MB
    finally:
        tracemalloc.stop()


@pytest.mark.databases("postgres")
def test_a_copied_file_refuses_nodes_and_producers_until_it_is_reopened(local, server_database):
    shop = local.load(APP)
    job = shop.work.enqueue("once")
    assert main(["--db", local.database, "migrate", "--to", server_database]) == 0
    way_out = r"have moved to postgresql://\w+:\*\*\*@.*migrate --reopen"
    with pytest.raises(DatabaseError, match=way_out):
        shop.work.enqueue("on a connection that was open")
    with closing(fusee.App(local.database)) as app, pytest.raises(DatabaseError, match=way_out):
        app.drain()
    with closing(sqlite3.connect(local.database)) as php, pytest.raises(Exception, match=way_out):
        php.execute("INSERT INTO fusee_job (task) VALUES ('work')")
    assert main(["--db", local.database, "migrate", "--reopen"]) == 0
    assert local.app.drain() == 1 and job.result(0) == "once"


@pytest.mark.databases("postgres")
def test_a_copy_refuses_a_file_to_which_a_newer_release_has_added(local, server_database, run_sql):
    use(local.database)
    run_sql(local.database, "UPDATE fusee_meta SET value = value + 1 WHERE name = 'version'")
    with pytest.raises(FuseeError, match="Copy it with the newer release"):
        copy_store(local.load().app.store, server_database)


def test_a_copy_goes_only_from_a_file_to_a_server(local, tmp_path):
    with pytest.raises(UsageError, match="from a SQLite file to a server"):
        copy_store(local.load().app.store, str(tmp_path / "other.db"))


@pytest.mark.databases("postgres")
def test_the_manuals_commands_run(make_project, server_database, tmp_path):
    job = make_project(str(tmp_path / "shop.db")).load(APP).work.enqueue("moved")
    script = "".join(examples("several-machines.md", "sh"))
    env = os.environ | {"URL": server_database, "PATH": os.path.dirname(sys.executable)}
    subprocess.run(["/bin/sh", "-ec", script], cwd=tmp_path, env=env, check=True)
    with closing(fusee.App(server_database)) as app:
        assert app.job(job.id).state == "ready"
