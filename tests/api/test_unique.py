"""Unique jobs, and what happens when one meets its twin."""

import dataclasses
import enum
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from support.waiting import until

import fusee

_RACE = """
import os, sys, {name} as shop
shop.app.jobs()
gate, opener = os.pipe()
for _ in range(50):
    if not os.fork():
        os.close(opener)
        shop.app.jobs()
        shop.note("waits")
        os.read(gate, 1)
        shop.note("got", shop.report.using(unique="monthly").enqueue(os.getpid()).id)
        os._exit(0)
sys.stdin.read()
os.close(opener)
sys.exit(any([os.wait()[1] for _ in range(50)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks its producers")
@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_fifty_processes_enqueue_one_key_at_once_and_get_one_job(project):
    project.load("""
        @app.task
        def report(pid): ...
    """)
    command = [sys.executable, "-c", _RACE.format(name=project.name)]
    with subprocess.Popen(command, cwd=project.folder, stdin=subprocess.PIPE) as race:
        project.wait("waits", count=50, timeout=60)
    [job] = project.app.jobs()
    assert race.returncode == 0
    assert [note.words[1] for note in project.notes("got")] == [job.id] * 50


def test_a_twin_ends_the_retry_wait_but_not_a_chosen_delay(app):
    @app.task(unique=True, retry=fusee.Fixed("1h"))
    def sync(n: int, full: bool = False):
        raise OSError

    failing, delayed = sync.enqueue(1), sync.using(delay="1h").enqueue(2)
    assert app.drain() == 1
    again = sync.enqueue_many([{"n": 1, "full": False}, {"n": 2}, {"n": 3}, {"n": 3}])
    assert again[:2] == [failing, delayed] and again[2] == again[3]
    assert (app.drain(), failing.attempts, delayed.attempts) == (2, 2, 0)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Basket:
    amounts: dict[int, int]
    colours: set[Colour]


class Mail(pydantic.BaseModel):
    body: str = pydantic.Field(repr=False)
    copies: dict[int, str] = {}


@pytest.mark.parametrize(
    "kind, value, equal, other",
    [
        (dict[int, str], {1: "a", 2: "b"}, {2: "b", 1: "a"}, {1: "b", 2: "a"}),
        (set[int | str], {0, 8, "a"}, {"a", 8, 0}, {0, "8", "a"}),
        (list[Basket], *([Basket({1: n}, set(Colour))] for n in (1, 1, 2))),
        (Mail, *(Mail(body=body) for body in "aab")),
        (Mail, *(Mail(body=body, copies={1: "x"}) for body in "aab")),
    ],
)
def test_typed_arguments_are_twins_or_share_a_key_only_if_equal(lite, kind, value, equal, other):
    def work(value: kind): ...

    once = lite.task(name="once", unique=True)(work)
    assert once.enqueue(value) == once.enqueue(equal) != once.enqueue(other)
    rare = lite.task(name="rare", rate="1/h", key=lambda value: value)(work)
    jobs = [rare.enqueue(one) for one in (value, equal, other)]
    lite.drain()
    assert [job.state for job in jobs] == ["done", "blocked", "done"]


def test_a_default_that_is_an_object_does_not_keep_two_producers_apart(local):
    shop = local.load("""
        @app.task(unique=True)
        def sync(n, clock=lambda: 0, pid=os.getpid()): ...
    """)
    job = shop.sync.enqueue(1)
    other = local.spawn([sys.executable, "-c", f"import {local.name} as m; m.sync.enqueue(1)"])
    assert (other.wait(), local.app.jobs()) == (0, [job])


def test_a_manual_retry_that_meets_a_twin_leaves_the_work_and_its_followers_to_it(app):
    works = []
    sync = app.task(name="sync", unique=True, retry=0)(lambda: works[0])
    mail = app.task(name="mail")(lambda: app.inputs())
    failed = sync.enqueue()
    follower = mail.using(after=failed).enqueue()
    app.drain()
    twin = sync.using(delay="1h").enqueue()
    works.append("fresh")
    assert failed.retry() == twin
    assert (app.drain(), failed.state, follower.result()) == (2, "failed", ["fresh"])


def test_a_successor_replaces_a_twin_that_waits_for_its_retry(app):
    works = []
    sync = app.task(name="sync", unique=True, unique_until="started")(lambda: works[0])
    mail = app.task(name="mail")(lambda: app.inputs())
    first = sync.enqueue()
    follower = mail.using(after=first).enqueue()
    app.drain()
    second = sync.enqueue()
    works.append("fresh")
    assert app.drain() == 2
    assert (first.state, second.state, follower.result()) == ("cancelled", "done", ["fresh"])
    assert f"replaced by job {second.id}" in first.error


def test_retries_and_enqueues_that_race_for_a_key_all_succeed(app):
    sync = app.task(name="sync", unique=True)(lambda n: None)
    old = sync.enqueue_many({"n": n} for n in range(30))
    app.drain()
    with ThreadPoolExecutor(2) as threads:
        for n, job in enumerate(old):
            retried, fresh = threads.submit(job.retry), threads.submit(sync.enqueue, n)
            assert retried.result() == fresh.result()
    assert app.drain() == 30


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_recovery_that_meets_a_waiting_twin_runs_the_work_once_more(project):
    shop = project.load("""
        @app.task(unique=True, unique_until="started")
        def sync():
            note(fusee.current().id)
            hold("go")
    """)
    node = project.start()
    first = shop.sync.enqueue()
    project.wait(first.id)
    second = shop.sync.enqueue()
    until(lambda: second.state == "blocked")
    node.kill(everything=True)
    project.release("go")
    project.start()
    second.result("30s")
    assert (first.state, len(project.notes())) == ("cancelled", 2)


def test_a_job_enqueued_by_name_is_unique_too(app, database):
    sync = app.task(name="sync", unique=True, retry=0)(lambda n: n)
    known = sync.using(delay="1h").enqueue(1)
    producer = fusee.App(database)
    twin, other = producer.enqueue("sync", [1]), producer.enqueue("sync", kwargs={"n": 2})
    assert (app.drain(), twin.state, other.result()) == (1, "cancelled", 2)
    assert f"job {known.id} has the same unique key" in twin.error
    producer.close()


def test_a_retried_job_keeps_its_key_and_its_large_arguments(app):
    measure = app.task(name="measure", unique=True)(lambda text: len(text))
    job = measure.enqueue(text := "é" * 20_000)
    app.drain()
    assert job.retry() == job == measure.enqueue(text)
    assert (app.drain(), job.result(), job.args) == (1, 20_000, [text])


def test_a_job_that_was_not_unique_stays_so_when_it_is_retried(lite):
    sync = lite.task(name="sync", unique=True)(lambda: None)
    plain = sync.using(unique=False).enqueue()
    lite.drain()
    sync.using(delay="1h").enqueue()
    plain.retry()
    assert (lite.drain(), plain.state) == (1, "done")


def test_a_cancelled_twin_takes_no_new_call_with_it_and_never_runs_beside_it(project):
    shop = project.load("""
        @app.task(grace="1m", retry=0)
        def export(what):
            note("start", what)
            try:
                hold(what)
            finally:
                hold("cleaned")
                note("end", what)
    """)
    export = shop.export.using(unique="export")
    project.start(workers=2)
    old = export.enqueue("old")
    project.wait("start")
    assert old.cancel() and old.cancel()
    new = export.enqueue("new")
    assert new != old and export.enqueue("third") == new
    until(lambda: new.state == "blocked")
    project.release("cleaned")
    project.wait("start", "new")
    assert [note.words for note in project.notes()][1:] == [["end", "old"], ["start", "new"]]
    assert (old.state, old.retry()) == ("cancelled", new)


def test_a_twin_that_has_expired_takes_no_new_call_with_it(app):
    code = app.task(name="code", unique="user 7")(lambda digits: digits)
    stale = code.using(expires="1m").enqueue(1)
    assert code.using(expires="30s").enqueue(2) == stale
    app.store.advance_clock(61_000_000)
    fresh = code.using(expires="1m").enqueue(3)
    assert code.enqueue(4) == fresh != stale
    app.drain()
    assert (stale.state, fresh.result(0)) == ("cancelled", 3)


def test_an_expired_job_keeps_its_key_for_a_retry_and_stands_in_for_none(app):
    code = app.task(name="code")(lambda digits: digits).using(unique="user 7", expires="1m")
    first = code.enqueue(1)
    app.store.advance_clock(61_000_000)
    second = code.using(delay="30s").enqueue(2)
    app.drain()
    assert (first.state, first.retry()) == ("cancelled", second)
    app.store.advance_clock(
        61_000_000
    )  # the retry has no expiry, and so the duplicate has none now
    app.drain()
    assert (second.result(0), first.retry()) == (2, first)
    app.drain()
    assert first.result(0) == 1
