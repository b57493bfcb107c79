"""`connection=`: a job is part of the caller's transaction."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from support import servers, sql
from support.manual import examples

import fusee
from fusee.errors import UsageError

APP = """
    @app.task
    def plain(n):
        note(n)

    @app.task(unique=True, limit=1, key=lambda n: n)
    def guarded(n):
        note(n)
"""


def alchemy_url(database):
    if "://" not in database:
        return f"sqlite:///{database}"
    return database.replace("ql://", "ql+pymysql://" if "mysql" in database else "ql+psycopg://")


def driver(database, dicts=False):
    """A connection as its driver makes it by default: outside autocommit."""
    if "://" not in database:
        connection = sqlite3.connect(database)
        if dicts:
            connection.row_factory = lambda cursor, row: dict(enumerate(row))
        return connection
    connection = sql.connect(database)
    if database.startswith("mysql"):
        import pymysql

        connection.autocommit(False)
        connection.cursorclass = pymysql.cursors.DictCursor if dicts else pymysql.cursors.Cursor
    else:
        import psycopg

        connection.autocommit = False
        if dicts:
            connection.row_factory = psycopg.rows.dict_row
            connection.cursor_factory = psycopg.RawCursor
    return connection


@pytest.fixture
def connect():
    def connect(database, kind):
        if kind in ("driver", "dict rows"):
            return stack.enter_context(closing(driver(database, kind == "dict rows")))
        from sqlalchemy import create_engine, orm

        stack.callback((engine := create_engine(alchemy_url(database))).dispose)
        return stack.enter_context(orm.Session(engine) if kind == "session" else engine.connect())

    with ExitStack() as stack:
        yield connect


def test_jobs_appear_with_the_commit_and_vanish_with_a_rollback(project, connect):
    shop = project.load(APP)
    for kind in "driver", "dict rows", "session", "connection":
        project.app.drain()
        before, caller = project.app.jobs(), connect(project.database, kind)
        plain, guarded = (task.using(connection=caller) for task in (shop.plain, shop.guarded))
        for end in caller.rollback, caller.commit:
            jobs = [plain.enqueue("100% é?"), *plain.enqueue_many({"n": n} for n in range(20))]
            jobs += [guarded.enqueue("a"), guarded.using(delay="1h").enqueue(kind)]
            duplicates = guarded.enqueue_many([{"n": "a"}] * 2)
            assert project.app.jobs() == before
            end()
        assert set(project.app.jobs()) == {*before, *jobs, *duplicates}
        assert project.app.drain() == 22
        assert [job.state for job in jobs] == ["done"] * 22 + ["scheduled"]
        assert [job.history for job in duplicates] == [jobs[-2].history] * 2
    assert len(project.notes("100% é?")) == 4


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_the_first_use_may_be_inside_the_callers_transaction(project, connect, run_sql, end):
    run_sql(project.database, "CREATE TABLE orders (id INTEGER)")
    shop, caller = project.load(APP), connect(project.database, "driver")
    caller.cursor().execute("SELECT count(*) FROM orders")  # takes its snapshot
    caller.cursor().execute("INSERT INTO orders VALUES (1)")
    shop.guarded.using(connection=caller).enqueue(1)
    getattr(caller, end)()
    stored = int(end == "commit")
    assert run_sql(project.database, "SELECT count(*) FROM orders") == [(stored,)]
    assert project.app.drain() == stored


@pytest.mark.databases("sqlite", "postgres")
def test_the_apps_default_connection_is_joined_unless_a_call_opts_out(database, connect):
    caller = connect(database, "session")
    app = fusee.App(database, connection=lambda: caller)
    task = app.task(name="work")(lambda: None)
    alone = task.using(connection=None).enqueue()
    for end, count in (caller.rollback, 1), (caller.commit, 3):
        task.enqueue()
        asyncio.run(task.aenqueue())
        assert app.jobs() == [alone]
        end()
        assert len(app.jobs()) == count
    app.close()


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_connection_in_autocommit_has_its_job_stored_at_once(project):
    url = project.database
    caller = sql.connect(url) if "://" in url else sqlite3.connect(url, isolation_level=None)
    with closing(caller):
        assert project.load(APP).plain.using(connection=caller).enqueue(1).state == "ready"


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_connection_to_another_database_is_refused(project, database_kind, connect, tmp_path):
    shop, file = project.load(APP), str(tmp_path / "other.db")
    with ExitStack() as stack:
        other = file
        if database_kind != "sqlite":
            server = servers.shared(database_kind)
            stack.callback(server.drop_database, other := server.new_database())
        (twin := stack.enter_context(closing(fusee.App(other)))).jobs()
        for caller in stack.enter_context(closing(driver(other))), connect(file, "driver"), "text":
            with pytest.raises(UsageError, match=r"another database|cannot lead"):
                shop.plain.using(connection=caller).enqueue(1)
        assert twin.jobs() == project.app.jobs() == []


@pytest.mark.databases("postgres", "pgbouncer")
@pytest.mark.parametrize("kind", ["driver", "session", "connection"])
def test_aenqueue_joins_an_asynchronous_transaction(project, kind):
    import psycopg
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    shop = project.load(APP)

    async def main():
        engine = create_async_engine(alchemy_url(project.database))
        if kind == "driver":
            caller = await psycopg.AsyncConnection.connect(project.database)
        else:
            caller = AsyncSession(engine) if kind == "session" else await engine.connect()
        with pytest.raises(UsageError, match="aenqueue"):
            shop.plain.using(connection=caller).enqueue(0)
        for end in caller.rollback, caller.commit:
            await shop.plain.using(connection=caller).aenqueue(end.__name__)
            await shop.guarded.using(connection=caller).aenqueue(end.__name__)
            assert project.app.jobs() == []
            await end()
        await caller.close()
        await engine.dispose()

    asyncio.run(main())
    assert project.app.drain() == len(project.notes("commit")) == 2


@pytest.mark.parametrize("code", examples("transactions.md", "python"), ids=["sqlite3", "default"])
def test_each_example_in_the_manual_stores_one_job(tmp_path, code):
    (tmp_path / "shop.py").write_text(code)
    subprocess.run([sys.executable, "shop.py"], cwd=tmp_path, check=True)
    with closing(fusee.App(tmp_path / "shop.db")) as app:
        assert len(app.jobs()) == 1


@pytest.mark.parametrize("until", ["finished", "started"])
@pytest.mark.databases("mysql")
def test_a_twin_that_only_the_callers_snapshot_still_has_stands_for_nothing(
    project, connect, until
):
    task = project.load(APP).plain.using(unique=True, unique_until=until)
    first, caller = task.enqueue(1), connect(project.database, "driver")
    caller.cursor().execute("SELECT count(*) FROM fusee_job")
    assert project.app.drain() == 1
    unseen = task.enqueue(2)
    second, same = task.using(connection=caller).enqueue_many([{"n": 1}, {"n": 2}])
    caller.commit()
    assert (second != first, project.app.drain()) == (True, 2)
    assert same.history == unseen.history


def test_an_expired_twin_gives_up_its_key_with_the_commit(project, connect):
    shop = project.load(APP)
    stale = shop.plain.using(unique="k", expires="1m").enqueue("stale")
    project.app.store.advance_clock(61_000_000)
    caller = connect(project.database, "driver")
    plain = shop.plain.using(unique="k", connection=caller)
    for end in caller.rollback, caller.commit:
        fresh = plain.enqueue("fresh")
        again = plain.enqueue("again")
        end()
    project.app.drain()
    assert (stale.state, fresh.state, again.args) == ("cancelled", "done", ["fresh"])
    assert [note.words for note in project.notes()] == [["fresh"]]
