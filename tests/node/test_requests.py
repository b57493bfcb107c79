"""A job's enqueues are requests to its node, which commits them in its turns."""

import contextlib
import os
import socket
import sqlite3

import msgspec
import psutil
import pytest
from support.waiting import until

from fusee.model.nodes.messages import JobRequest
from fusee.node.dispatch.requests import Pending, Requests
from fusee.system.ipc.channel import Channel

APP = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    from fusee.errors import FuseeError
    from fusee.store.database import Database

    class NotedDatabase(Database):
        def add(self, *args, **options):
            if "IN_NODE" in os.environ:
                note("own connection")
            return super().add(*args, **options)

    app._store = NotedDatabase(app.registry.database, app.name)

    @app.task(name="child")
    def child(name):
        return name

    def told(call):
        try:
            call()
            return "stored"
        except FuseeError as error:
            return f"{type(error).__name__}: {error}"
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork")


def start(project, source, **settings):
    shop = project.load(APP + source)
    return shop, project.start(env={"IN_NODE": "1"}, **settings)


def children(project):
    return sorted([*job.args, *job.kwargs.values()][0] for job in project.app.jobs(task="child"))


@contextlib.contextmanager
def outside(project):
    with contextlib.closing(
        sqlite3.connect(project.database, timeout=60, isolation_level=None)
    ) as db:
        yield db


@contextlib.contextmanager
def suspended(node):
    """Requests gather while the supervisor stands still, and so meet in one turn."""
    supervisor = psutil.Process(node.pid)
    supervisor.suspend()
    try:
        yield
    finally:
        supervisor.resume()


def test_every_way_to_enqueue_goes_through_the_node(project):
    source = """
    class Name(str):
        pass

    @app.task(unique=True)
    def once(name):
        hold("once")

    @app.task(limit=1, key=lambda name: name)
    def limited(name):
        return name

    @app.task
    def collect():
        return app.inputs()

    @app.task
    def parent():
        first = child.enqueue("plain")
        assert first.task == "child"  # it is committed
        child.enqueue_many([{"name": "many"}, {"name": "x" * 900_000}])
        app.enqueue("child", ["by name"], queue=Name("other"), delay=0.01)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(child.enqueue, ["thread"] * 8))
        asyncio.run(child.aenqueue("own loop"))
        assert once.enqueue("a") == once.enqueue("a")
        assert app.enqueue("unknown").task == "unknown"
        group = app.group([limited.step("a"), limited.step("a")], then=collect.step())
        return [group.jobs[-1].id, collect.using(after=first).enqueue().id]

    @app.task
    async def async_parent():
        await asyncio.gather(*(child.aenqueue("async") for _ in range(250)))
        await asyncio.to_thread(child.enqueue, "to_thread")
        child.enqueue("blocking")

    @app.poll(lambda: [7], every="1h")
    def polled(item):
        note("polled", item)
    """
    shop, _ = start(project, source, workers=3)
    ids = shop.parent.enqueue().result(30)
    shop.async_parent.enqueue().result(30)
    project.release("once")
    assert [shop.app.job(job).result(30) for job in ids] == [["a", "a"], ["plain"]]
    project.wait("polled", 7)
    singles = ["plain", "many", "x" * 900_000, "by name", "own loop", "to_thread", "blocking"]
    assert children(project) == sorted(singles + ["thread"] * 8 + ["async"] * 250)
    assert not project.notes("own connection")


def test_a_bad_request_fails_alone(local):
    source = """
    @app.task
    async def parent():
        async def enqueue(name):
            try:
                await child.using(after=999 if name == "orphan" else None).aenqueue(name)
            except FuseeError as error:
                return type(error).__name__

        note("waiting")
        hold("go")
        names = ["a", "orphan", "b", "refused", "c", "broken", "d"]
        calls = asyncio.gather(*map(enqueue, names))
        await asyncio.sleep(0)
        note("sent")
        return await calls
    """
    shop, node = start(local, source)
    with outside(local) as db:
        db.execute(
            "CREATE TRIGGER rules AFTER INSERT ON fusee_job BEGIN "
            "SELECT RAISE(ABORT, 'no') WHERE NEW.args LIKE '%refused%'; "
            "SELECT json('}' || NEW.args) WHERE NEW.args LIKE '%broken%'; END"
        )
    job = shop.parent.enqueue()
    local.wait("waiting")
    with suspended(node):
        local.release("go")
        local.wait("sent")
    assert job.result(20) == [None, "NotFound", None, "DataRefused", None, "DatabaseError", None]
    assert children(local) == ["a", "b", "c", "d"]


def test_an_attempt_that_has_lost_its_claim_stores_nothing(local):
    source = """
    @app.task
    def parent():
        note("waiting")
        hold("go")
        note("told", told(lambda: child.enqueue("stale")))
    """
    shop, _ = start(local, source)
    shop.parent.enqueue()
    local.wait("waiting")
    with outside(local) as db:
        db.execute("UPDATE fusee_job SET attempt = attempt + 1")
    local.release("go")
    assert local.wait("told")[0].words[1].startswith("DatabaseUnavailable: Job 1 no longer belongs")
    assert children(local) == []


def test_a_job_that_holds_the_write_lock_is_told_so_and_nothing_is_stored_later(local):
    source = """
    @app.task
    def parent():
        import sqlite3

        app.store.patience = 0.5  # in place of a minute
        own = sqlite3.connect(app.registry.database, isolation_level=None)
        own.execute("BEGIN IMMEDIATE")
        answer = told(lambda: child.enqueue("refused"))
        child.using(connection=own).enqueue("joined")
        own.execute("COMMIT")
        return answer
    """
    shop, _ = start(local, source, lease=5)
    answer = shop.parent.enqueue().result(30)
    assert "own open transaction" in answer and "connection=" in answer
    assert children(local) == ["joined"]


@pytest.mark.parametrize("kind", ["plain", "awaiting"])
def test_a_timeout_interrupts_the_wait_for_an_answer(local, kind):
    source = """
    @app.task(timeout=1, grace=60, retry=0)
    def plain():
        note("waiting")
        hold("go")
        try:
            child.enqueue("late")
        except BaseException as error:
            note("interrupted", isinstance(error, FuseeError))
            raise

    @app.task(timeout=1, grace=60, retry=0)
    async def awaiting():
        note("waiting")
        hold("go")
        try:
            await child.aenqueue("late")
        except BaseException as error:
            note("interrupted", isinstance(error, FuseeError))
            raise
    """
    shop, _ = start(local, source)
    job = getattr(shop, kind).enqueue()
    local.wait("waiting")
    with outside(local) as db:
        db.execute("BEGIN IMMEDIATE")
        local.release("go")
        local.wait("interrupted", False)
    until(lambda: job.state == "failed")
    assert job.history[0].outcome == "timeout"


def test_a_job_whose_node_does_not_answer_cannot_know(local):
    source = """
    @app.task
    def parent():
        from fusee.worker import requests

        app.store.patience = requests._ANSWER_MARGIN = 0.1
        note("waiting")
        hold("go")
        note("told", told(lambda: child.enqueue("overdue")))
    """
    shop, node = start(local, source)
    job = shop.parent.enqueue()
    local.wait("waiting")
    with suspended(node):
        local.release("go")
        assert local.wait("told")[0].words[1].startswith("CommitUnknown")
    job.result(20)
    assert children(local) == []


def test_what_is_no_part_of_a_job_uses_a_connection(local):
    source = """
    other = fusee.App(app.registry.database, name="other") if "IN_NODE" in os.environ else None

    @app.on_worker_start
    def hook():
        child.enqueue("hook")

    @app.task
    async def parent():
        import contextvars
        from fusee.testing import Sandbox

        def outlive():
            hold("ended")
            note("told", told(lambda: child.enqueue("outlived")))

        other.enqueue("elsewhere")
        with Sandbox(app):
            child.enqueue("sandbox")
            assert len(app.jobs()) == 1
        threading.Thread(target=contextvars.copy_context().run, args=[outlive]).start()
    """
    shop, _ = start(local, source, workers=1)
    shop.parent.enqueue().result(20)
    local.release("ended")
    local.wait("told", "stored")
    assert set(children(local)) == {"hook", "outlived"}
    with outside(local) as db:
        apps = db.execute("SELECT app FROM fusee_job WHERE task = 'elsewhere'").fetchall()
    assert apps == [("other",)]


@posix
def test_a_forked_child_of_a_job_uses_a_connection(project):
    source = """
    @app.task
    def parent():
        child.enqueue("before")
        if not (pid := os.fork()):
            child.enqueue("forked")
            os._exit(0)
        os.waitpid(pid, 0)
        child.enqueue("after")
    """
    shop, _ = start(project, source)
    shop.parent.enqueue().result(20)
    assert children(project) == ["after", "before", "forked"]
    assert len(project.notes("own connection")) == 1


def test_a_huge_call_and_a_tight_loop_use_a_connection(local):
    source = """
    @app.task
    def huge():
        later = child.using(delay="1h")
        return len(later.enqueue_many({"name": "huge"} for _ in range(2001)))

    @app.task
    def looping():
        return len({child.enqueue(number) for number in range(200)})
    """
    shop, _ = start(local, source)
    assert shop.huge.enqueue().result(20) == 2001
    assert len(local.notes("own connection")) == 1
    assert shop.looping.enqueue().result(30) == 200
    assert len(local.notes("own connection")) > 1


def test_a_turn_takes_only_so_many_bytes_and_rows():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        queue, answers = Requests(), Channel(ours, None)
        for size, rows in [(5 << 20, 1), *[(3 << 19, 1)] * 3, *[(1, 1500)] * 2]:
            request = JobRequest(1, 1, 1, 1 << 62, rows, msgspec.Raw(b"0" * size))
            queue.add(Pending(request, answers))
        assert [len(queue.take()) for _ in range(5)] == [1, 2, 2, 1, 0]
