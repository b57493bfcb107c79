"""A transaction that its owner has left open neither loses a job nor makes Fusee wait for it."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker
from sqlalchemy.pool import NullPool

import fusee


@pytest.fixture
def path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY)")
    return tmp_path / "store.db"


@pytest.fixture
def session(path):
    engine = create_engine(f"sqlite:///{path}")
    made = scoped_session(sessionmaker(engine))
    yield made
    made.remove()
    engine.dispose()


@pytest.fixture
def raw(path):
    with closing(sqlite3.connect(path)) as db:
        yield db


@pytest.fixture
def shop(lite, session):
    """Its patience is short, so that a wait for the caller shows as an error."""
    lite.connection = session
    lite.store.patience = lite.store._connector.patience = 20
    lite.later = lite.task(name="later", queue="later")(lambda: None)
    return lite


def orders(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT count(*) FROM orders").fetchone()[0]


def run(shop, function):
    job = shop.task(name="work", retry=0)(function).using(connection=None).enqueue()
    shop.drain(queues=["default"])
    return job


@pytest.mark.parametrize("kind", ["session", "raw"])
@pytest.mark.parametrize("ending", ["returns", "snoozes", "raises", "rolls back"])
def test_a_job_s_ending_decides_about_the_transaction_that_it_left_open(
    shop, path, request, kind, ending
):
    db = request.getfixturevalue(kind)
    shop.connection = lambda: db
    insert = "INSERT INTO orders DEFAULT VALUES"

    def work():
        db.execute(text(insert) if kind == "session" else insert)
        shop.later.enqueue()
        if ending == "rolls back":
            db.rollback()
        elif ending != "returns":
            raise fusee.Snooze("1h") if ending == "snoozes" else RuntimeError

    run(shop, work)
    db.commit()  # as the worker's next job might
    stored = int(ending in ("returns", "snoozes"))
    assert (orders(path), len(shop.jobs(task="later"))) == (stored, stored)


def test_a_hook_that_discards_the_session_comes_too_late_to_lose_the_job(shop, session):
    @shop.around_job
    def as_flask_does(job):
        yield
        session.remove()

    assert run(shop, lambda: shop.later.enqueue().id).result(0) == shop.jobs(task="later")[0].id


def test_a_hook_s_own_block_decides_about_its_transaction(shop, session):
    @shop.around_job
    def in_transaction(job):
        with session.begin():
            yield
            raise RuntimeError

    assert run(shop, lambda: shop.later.enqueue().id).state == "failed"
    assert shop.jobs(task="later") == []


def test_what_a_job_begins_after_its_own_commit_is_left_alone(shop, session, path):
    def work():
        shop.later.enqueue()
        session.commit()
        session.begin()
        session.info["began"] = session().get_transaction()

    run(shop, work)
    assert session.info["began"].is_active


def test_a_step_is_stored_only_after_what_it_has_enqueued(shop, session):
    def work():
        fusee.current().step("enqueue", lambda: shop.later.enqueue().id)
        raise RuntimeError

    assert [step.result for step in run(shop, work).steps] == [shop.jobs(task="later")[0].id]


def test_a_loop_s_failure_leaves_what_its_earlier_calls_have_enqueued(shop):
    answers = iter([True])
    shop.loop(name="spin", retry=0)(lambda: shop.later.enqueue() and next(answers))
    shop.drain(queues=["default"], schedules=True)
    assert len(shop.jobs(task="later")) == 1


@pytest.mark.databases("postgres")
def test_psycopg_s_transaction_is_committed_by_the_job_or_by_a_hook_s_block(app, database):
    import psycopg

    app.later = app.task(name="later", queue="later")(lambda: None)
    with closing(psycopg.connect(database)) as db:
        app.connection = lambda: db
        job = run(app, lambda: app.later.enqueue().id)

        @app.around_job
        def in_transaction(job):
            with db.transaction():
                yield

        job.retry()
        app.drain(queues=["default"])
    assert (job.state, len(app.jobs(task="later"))) == ("done", 2)


def test_an_async_job_s_session_is_committed(shop, path):
    engine = create_async_engine(f"sqlite+aiosqlite:///{path}", poolclass=NullPool)
    db = AsyncSession(engine)
    shop.connection = lambda: db

    async def work():
        await shop.later.aenqueue()

    assert run(shop, work).state == "done"
    assert len(shop.jobs(task="later")) == 1


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_change_joins_the_default_connection_that_holds_the_write_lock(shop, session, ending):
    job = shop.later.using(connection=None).enqueue()
    session.execute(text("INSERT INTO orders DEFAULT VALUES"))
    assert job.cancel()
    with pytest.raises(fusee.NotFound):
        shop.schedules["none"].off()
    getattr(session, ending)()
    assert job.state == ("cancelled" if ending == "commit" else "ready")


def test_a_change_joins_no_transaction_that_has_only_read(shop, raw):
    shop.connection = lambda: raw
    job = shop.later.using(connection=None).enqueue()
    raw.execute("BEGIN")
    raw.execute("SELECT * FROM orders").fetchall()
    assert job.cancel()
    assert job.state == "cancelled"


def test_any_other_write_that_would_wait_for_its_own_thread_is_refused(shop, raw):
    shop.connection = None
    job = shop.later.enqueue()
    with raw:
        raw.execute("INSERT INTO orders DEFAULT VALUES")
        for write in job.cancel, shop.later.enqueue:
            with pytest.raises(fusee.UsageError, match="own open transaction"):
                write()
    assert shop.jobs("ready") == [job]


def test_a_job_is_refused_a_request_that_its_own_transaction_holds_up(local):
    shop = local.load("""
        import sqlite3

        @app.task(retry=0)
        def work():
            with sqlite3.connect(app.store.address) as db:
                db.execute("BEGIN IMMEDIATE")
                fusee.current().step("inside", int)
    """)
    job = shop.work.enqueue()
    local.drain(workers=1)
    assert "own open transaction" in job.error
    assert job.steps == []
