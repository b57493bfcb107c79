"""`connection=` on each asynchronous driver, by itself and under SQLAlchemy."""

import asyncio
import contextlib
import importlib
import itertools
from urllib.parse import urlsplit

import pytest
from sqlalchemy.ext.asyncio import (
    AsyncSession,
    async_scoped_session,
    async_sessionmaker,
    create_async_engine,
)
from support import sql

import fusee

DRIVERS = {
    "sqlite": ["aiosqlite"],
    "postgresql": ["asyncpg", "psycopg"],
    "mysql": ["aiomysql", "asyncmy"],
}


def scheme_of(database):
    return urlsplit(database).scheme if "://" in database else "sqlite"


def engine_for(database, driver, **options):
    rest = database.partition("://")[2] or f"/{database}"
    return create_async_engine(f"{scheme_of(database)}+{driver}://{rest}", **options)


@contextlib.asynccontextmanager
async def session_on(database, driver):
    engine = engine_for(database, driver)
    async with AsyncSession(engine) as session:
        yield session
    await engine.dispose()


@contextlib.asynccontextmanager
async def connection_of(database, driver):
    module, url = importlib.import_module(driver), urlsplit(database)
    if driver == "psycopg":
        connection = await module.AsyncConnection.connect(database)
    elif driver in DRIVERS["mysql"]:
        login = {"user": url.username, "password": url.password or "", "db": url.path[1:]}
        connection = await module.connect(host=url.hostname, port=url.port, **login)
    else:
        connection = await module.connect(database)
    try:
        yield connection
    finally:
        await getattr(connection, "ensure_closed", connection.close)()


@contextlib.asynccontextmanager
async def transaction(connection, *, commit):
    ending = connection
    if hasattr(connection, "fetchval"):  # asyncpg
        await (ending := connection.transaction()).start()
    yield
    await (ending.commit() if commit else ending.rollback())


@pytest.fixture
def app(database):
    made = fusee.App(database, durability="process")
    made.got, made.numbers = [], itertools.count()
    made.echo = made.task(name="echo")(lambda n: made.got.append(n))
    yield made
    made.close()


async def enqueue_in_every_way(app, connection, older):
    echo = app.echo.using(connection=connection)
    await echo.aenqueue("first")
    await echo.aenqueue("second é 🙂")  # The connection is known by now, which is a shorter way.
    await echo.using(expires="1h", meta={"a": 1}).aenqueue("timed")
    await echo.aenqueue_many([{"n": "many"}, {"n": "x" * 1000}])
    await echo.aenqueue_many([{"n": "small"}] * 2)
    await echo.using(unique=True).aenqueue_many([{"n": "once"}] * 2)
    await echo.using(after=older, limit=1).aenqueue("after")
    await app.agroup([echo.step("part"), echo.step("part")], then=echo.step("whole"))
    await app.aenqueue("echo", ["by name"], connection=connection)
    await app.asignal("go", next(app.numbers), connection=connection)


EVERY_WAY = ["first", "second é 🙂", "timed", "many", "x" * 1000, "small", "small", "once", "after"]
EVERY_WAY += ["part", "part", "whole", "by name"]


@pytest.mark.databases("sqlite", "postgres", "mysql")
@pytest.mark.parametrize("connect", [connection_of, session_on])
def test_a_rollback_leaves_no_job_and_a_commit_leaves_all(app, database, connect):
    async def main(driver):
        older = await app.echo.aenqueue("older")
        app.numbers, waiting = itertools.count(), await waiter.aenqueue()
        async with connect(database, driver) as connection:
            async with transaction(connection, commit=False):
                await enqueue_in_every_way(app, connection, older)
                assert app.jobs("ready") == [older, waiting]
            assert await app.adrain() == 2 and waiting.state == "blocked"
            async with transaction(connection, commit=True):
                await enqueue_in_every_way(app, connection, older)
            await app.adrain()
        assert waiting.result(0) == 1  # The first signal was rolled back.

    waiter = app.task(name="waiter")(lambda: fusee.current().wait_for("go"))
    for driver in DRIVERS[scheme_of(database)]:
        app.got.clear()
        asyncio.run(main(driver))
        assert sorted(app.got) == sorted(["older", *EVERY_WAY]), driver


@pytest.mark.databases("sqlite")
def test_many_sessions_wait_for_one_file_and_the_first_makes_the_tables(app, database):
    async def order(engine, n):
        async with AsyncSession(engine) as session, session.begin():
            await app.echo.using(connection=session).aenqueue(n)
            await app.echo.using(connection=session).aenqueue(n)

    async def main():
        engine = engine_for(database, "aiosqlite", pool_size=40, connect_args={"timeout": 50})
        await asyncio.gather(*(order(engine, n) for n in range(40)))
        await engine.dispose()

    asyncio.run(main())
    assert len(app.jobs("ready")) == 80


@pytest.mark.databases("postgres")
def test_asyncpg_s_pool_autocommit_other_tables_and_cancelling(app, database):
    import asyncpg

    async def main():
        async with asyncpg.create_pool(database, min_size=1, max_size=1) as pool:
            on_pool = app.echo.using(connection=pool)
            with pytest.raises(fusee.UsageError, match="is a pool"):
                on_pool.enqueue(0)
            with pytest.raises(fusee.UsageError, match="is a pool"):
                await on_pool.aenqueue(0)
            async with pool.acquire() as connection:
                echo = app.echo.using(connection=connection)
                with pytest.raises(fusee.UsageError, match="aenqueue"):
                    echo.enqueue(0)
                assert (await echo.aenqueue("no transaction")).state == "ready"
                async with transaction(connection, commit=True):
                    await echo.aenqueue("known")
                    await connection.execute(
                        "CREATE SCHEMA b; CREATE TABLE b.fusee_job (LIKE fusee_job INCLUDING ALL); "
                        "SET LOCAL search_path = b"
                    )
                    with pytest.raises(fusee.UsageError, match="another database"):
                        await echo.aenqueue("lost")
                await cancel_while_blocked(connection, echo)

    async def cancel_while_blocked(connection, echo):
        with sql.connect(database) as other, other.transaction():
            other.execute("LOCK TABLE fusee_job")
            for task in echo, echo.using(unique=True):
                async with transaction(connection, commit=False):
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(task.aenqueue("cancelled"), 0.1)

    asyncio.run(main())
    app.drain()
    assert app.got == ["no transaction", "known"]
    assert sql.query(database, "SELECT count(*) FROM b.fusee_job") == [(0,)]


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_sqlalchemy_s_scoped_session_connection_autocommit_and_engine(app, database):
    async def main(engine):
        scoped = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        async with engine.connect() as connection:
            for caller in scoped, connection:
                for commit in False, True:
                    async with transaction(caller, commit=commit):
                        await app.echo.using(connection=caller).aenqueue(commit)
            await scoped.remove()
            await connection.execution_options(isolation_level="AUTOCOMMIT")
            assert (await app.echo.using(connection=connection).aenqueue(True)).state == "ready"
        with pytest.raises(fusee.UsageError, match="is a pool"):
            await app.echo.using(connection=engine).aenqueue(False)
        await engine.dispose()

    drivers = DRIVERS[scheme_of(database)]
    for driver in drivers:
        asyncio.run(main(engine_for(database, driver)))
    app.drain()
    assert app.got == [True] * 3 * len(drivers)
