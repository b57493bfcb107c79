"""What takes a real node. Its processes inherit the caps."""

import contextlib
import email
import email.policy
import io
import os
import resource
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
from support.project import Project
from support.waiting import until

from at_limits.cases.kept import mail_box
from at_limits.table import HUGE, assert_names_limit, case, refused_past, text_of
from fusee.node.settings import parse_settings
from fusee.system.files import filelock
from fusee.system.files.tickets import ThreadTickets
from fusee.system.ipc.echo import Echo

AT_ONCE = "Workers and commands at once"


@contextlib.contextmanager
def project_of(app, source):
    sys.path.insert(0, os.getcwd())
    with contextlib.closing(Project(Path.cwd(), app.store.address)) as project:
        project.load(source, durability="process")
        yield project


@case("Crashes of one job")
def crashes(app, limit):
    source = """
        @app.task
        def work(crashes):
            if fusee.current().attempt <= crashes:
                os.kill(os.getpid(), signal.SIGKILL)
    """
    with project_of(app, source) as project:
        jobs = [project.module.work.enqueue(count) for count in (limit - 1, limit, HUGE)]
        project.start(workers=1)
        until(lambda: all(job.state in ("done", "failed") for job in jobs), 100)
        assert [job.state for job in jobs] == ["done", "failed", "failed"]
        assert [job.attempts for job in jobs] == [limit] * 3


@case("What C code prints beside other jobs of its worker", long=True)
def shared_output(app, limit):
    source = """
        @app.task(threaded=True)
        def work(size, writes):
            note(size)
            hold(f"go-{size}")
            if writes:
                os.write(2, f"end of {size}\\n".rjust(size, "x").encode())
            hold(f"end-{size}")
    """
    with project_of(app, source) as project:
        node = project.start(workers=1)
        for size in limit, limit + 1, 50 * limit:  # The log must still have room for the end.
            jobs = [project.module.work.enqueue(size, writes) for writes in (True, False)]
            project.wait(size, count=2)
            project.release(f"go-{size}")
            node.logged(f"end of {size}")
            project.release(f"end-{size}")
            for job in jobs:
                job.result(60)
                _, _, kept = job.history[0].output.decode().partition("]\n")
                assert kept == f"end of {size}\n".rjust(limit, "x")


@case("Jobs' output in a node's own output")
def echoed_output(app, limit):
    echo = Echo(io.StringIO())
    for second, size in enumerate([limit, limit + 1, HUGE], 1):
        with mock.patch("time.monotonic", return_value=second):
            for start in range(0, size, 1024):
                echo.write("x" * min(1024, size - start))
        assert echo.stream.tell() == second * limit


@case("The output in a `mailto` mail", long=True)
def mailed_output(app, limit):
    mail = mail_box()
    source = 'app.command("work", "yes | head -c $(cat size)", mailto="ann", cron="0 0 1 1 *")'
    with project_of(app, source) as project:
        for size in limit, limit + 2, 10 * HUGE:
            Path("size").write_text(str(size))
            project.app.schedules["work"].trigger()
            project.drain()
            message = email.message_from_bytes(mail.read_bytes(), policy=email.policy.default)
            text = message.get_content()
            assert text.count("y\n") == limit // 2
            assert (f"{size - limit:,} bytes left out" in text) == (size > limit)


@case("How long a resident process leaves a job unread", long=True)
def unread_job(app, seconds):
    source = f"""
        reply = 'read job; echo "$FUSEE_REPLY {{\\\\"result\\\\": 1}}"'
        slow = app.command("slow", "sleep {seconds - 10}; " + reply, resident=True, retry=0)
        deaf = app.command("deaf", "sleep 9999", resident=True, retry=0)
    """
    with project_of(app, source) as project:
        slow, deaf = project.module.slow.enqueue(), project.module.deaf.enqueue()
        project.start(workers=2)
        until(lambda: deaf.state == "failed", 2 * seconds)
        assert slow.result(10) == 1
        assert_names_limit(deaf.error, seconds)


@case("`--workers`")
def workers(app, limit):
    refused_past(app, limit, lambda count: parse_settings(workers=count))


def run_all_at_once(app, count):
    """Starts that many commands, none of which can end yet, and says how many got to run."""
    source = f"""
        for number in range({count}):
            app.command(f"c{{number}}", ["flock", "--shared", "gate", "true"], cron="0 0 1 1 *")
    """
    with project_of(app, source) as project, open("gate", "w") as gate:
        filelock.wait_lock(gate.fileno())
        project.start()
        jobs = [schedule.trigger() for schedule in project.app.schedules.values()]
        running = 0
        while (now := len(app.jobs("running"))) > running or not running:
            running = now
            time.sleep(3)  # No event says that a node will start nothing more.
        filelock.unlock(gate.fileno())
        until(lambda: len(app.jobs("done")) == len(jobs), 100)
    return running


@case(AT_ONCE, long=True)
def most_processes(app, limit, on_windows):
    assert limit - 5 <= run_all_at_once(app, limit + 40) <= limit


@case(AT_ONCE, long=True)
def few_open_files(app, limit, on_windows):
    resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))
    assert 80 <= run_all_at_once(app, 200) <= 500 // 5


@case("The arguments of the async and threaded jobs in one worker", long=True)
def concurrent_arguments(app, limit):
    source = """
        running = set()

        @app.task
        async def work(text):
            running.add(fusee.current().id)
            note(len(running))
            while not released("go"):
                await asyncio.sleep(0.01)
            running.remove(fusee.current().id)
    """
    with project_of(app, source) as project:
        jobs = project.module.work.enqueue_many([{"text": "x" * (limit // 10 - 100)}] * 100)
        project.start(workers=1)
        project.wait(count=11)
        project.release("go")
        until(lambda: len(app.jobs("done")) == len(jobs), 100)
        assert max(note.words[0] for note in project.notes()) == 11


@case("How long an async job blocks the others in its event loop", long=True)
def blocked_loop(app, seconds):
    source = """
        @app.task(retry=0)
        async def neighbour(name):
            note(name)
            while not released(name):
                await asyncio.sleep(0.01)

        @app.task(retry=0, grace=0)
        async def blocker(seconds):
            time.sleep(seconds if fusee.current().attempt == 1 else 0)
    """
    with project_of(app, source) as project:
        project.start(workers=1)
        for name, length, attempts in ("within", seconds - 3, 1), ("beyond", 9999, 2):
            neighbour = project.module.neighbour.enqueue(name)
            project.wait(name)
            blocker = project.module.blocker.enqueue(length)
            until(lambda blocker=blocker: blocker.attempts)
            project.release(name)
            blocker.result(3 * seconds)
            neighbour.result(3 * seconds)
            assert blocker.attempts == attempts


@case("Django connections of async and threaded jobs")
def django_connections(app, limit):
    def must_wait():
        raise TimeoutError

    one_worker, another = (ThreadTickets(os.path.abspath("ledger")) for _ in range(2))
    taken = [one_worker.take(must_wait) for _ in range(limit)]
    with pytest.raises(TimeoutError):
        another.take(must_wait)
    taken[-1].give_back()
    another.take(must_wait)


@case("One enqueue that a job makes through its node", long=True)
def enqueue_through_node(app, most_jobs, most_characters):
    source = """
        from unittest import mock

        @app.task(queue="unserved")
        def child(text): ...

        @app.task
        def uses_a_connection(lengths):
            with mock.patch.object(app.store, "add", wraps=app.store.add) as add:
                child.enqueue_many({"text": "x" * length} for length in lengths)
            return add.called
    """
    quarter = len(text_of(most_characters // 4, '{"text":}'))
    within = [[0] * most_jobs, [quarter] * 4]
    beyond = [
        [0] * (most_jobs + 1),
        [0] * 20 * most_jobs,
        [quarter] * 3 + [quarter + 1],
        [quarter] * 100,
    ]
    with project_of(app, source) as project:
        project.start(workers=1, queues=["default"])
        for lengths in within + beyond:
            job = project.module.uses_a_connection.enqueue(lengths)
            assert job.result(60) == (lengths in beyond)
        assert len(app.jobs(queue="unserved")) == sum(map(len, within + beyond))
