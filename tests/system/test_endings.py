"""How jobs and their processes end, in words that every system understands."""

import os
import sys

import psutil
import pytest
from support.project import alive
from support.waiting import until

import fusee

PROGRAMS = """
    SLEEP = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    # Prints the PID of a process that outlives it.
    LEAVE = [sys.executable, "-S", "-c", f'''import subprocess as s
    print(s.Popen({SLEEP}, start_new_session=True, stdout=s.DEVNULL, stderr=s.DEVNULL).pid)''']
"""


@pytest.fixture
def strays():
    """PIDs of the processes that a test leaves behind on purpose."""
    pids = []
    yield pids
    for pid in filter(alive, pids):
        psutil.Process(pid).kill()


def test_a_job_that_will_not_end_is_killed_with_its_orphans(local):
    shop = local.load(
        PROGRAMS
        + """
    @app.task(grace="200ms", retry=0)
    def stubborn():
        note("start", subprocess.Popen(SLEEP).pid, int(subprocess.check_output(LEAVE)))
        while True:
            try:
                time.sleep(600)
            except BaseException:
                note("asked")
    """
    )
    job = shop.stubborn.enqueue()
    local.start()
    [note] = local.wait("start")
    job.cancel()
    until(lambda: job.state == "cancelled")
    assert not any(map(alive, [note.pid, *note.words[1:]]))


def test_what_finished_jobs_left_behind_outlives_a_timeout_and_the_node(local, strays):
    shop = local.load(
        PROGRAMS
        + """
    @app.task
    def launch():
        pid = int(subprocess.check_output(LEAVE))
        time.sleep(0.05)  # process start times are no finer than this
        return pid

    @app.task(timeout="100ms", retry=0)
    def hang():
        time.sleep(600)

    script = app.command("script", LEAVE)
    """
    )
    node = local.start(workers=1)
    (script := shop.script.enqueue()).result("20s")
    strays += [int(script.history[0].output), shop.launch.enqueue().result("20s")]
    with pytest.raises(fusee.JobFailed, match="timed out"):
        shop.hang.enqueue().result("20s")
    keeper = node.keeper.pid
    node.kill()
    until(lambda: not alive(keeper))
    assert all(map(alive, strays))


@pytest.mark.skipif(sys.platform == "darwin", reason="no lifeline")
def test_the_kernel_ends_the_jobs_when_supervisor_and_keeper_die_together(local):
    shop = local.load(
        PROGRAMS
        + """
    @app.task
    def long():
        note("start", subprocess.Popen(SLEEP).pid)
        time.sleep(600)

    CODE = f"import {__name__} as m; m.long()"
    script = app.command("script", [sys.executable, "-c", CODE])
    """
    )
    shop.long.enqueue(), shop.script.enqueue()
    node = local.start()
    pids = [pid for note in local.wait("start", count=2) for pid in (note.pid, note.words[1])]
    keeper = node.keeper
    psutil.Process(node.pid).suspend()  # so that only the kernel is left to act
    assert all(map(alive, pids))
    keeper.kill()
    until(lambda: not any(map(alive, pids)), what="the jobs to end")


def test_a_cancelled_async_job_takes_its_subprocess_along_and_spares_its_neighbour(local):
    shop = local.load(
        PROGRAMS
        + """
    @app.task(retry=0)
    async def run(name):
        child = await asyncio.create_subprocess_exec(*SLEEP)
        note("start", name, child.pid)
        try:
            return await child.wait()
        finally:
            note("tidied", name)
    """
    )
    doomed = shop.run.enqueue("doomed")
    local.start(workers=1)
    [first] = local.wait("start")
    neighbour = shop.run.enqueue("neighbour")  # it reaches a loop that is already running
    second = local.wait("start", count=2)[1]
    doomed.cancel()
    until(lambda: doomed.state == "cancelled")
    assert first.pid == second.pid and local.notes("tidied", "doomed")
    assert not alive(first.words[2]) and alive(second.words[2])
    psutil.Process(second.words[2]).kill()
    assert neighbour.result("20s") != 0 and neighbour.attempts == 1


def test_a_report_larger_than_its_pipe_arrives_whole(local):
    shop = local.load("""
        @app.task
        def echo(text):
            return text
    """)
    job = shop.echo.enqueue(text := os.urandom(200_000).hex())
    local.drain()
    assert job.result() == text


def test_a_second_request_to_stop_ends_a_job_gently_and_it_keeps_its_retries(local):
    shop = local.load("""
        @app.task(retry=0, grace="1m")
        def slow():
            try:
                note("start")
                time.sleep(600)
            finally:
                note("tidied")
    """)
    job = shop.slow.enqueue()
    node = local.start(shutdown_timeout="10m")
    local.wait("start")
    node.signal("SIGTERM")
    node.logged("stopping: waiting up to")
    assert job.state == "running" and not local.notes("tidied")
    assert node.stop() == 0
    assert job.state == "ready" and local.notes("tidied")


def test_a_crashed_worker_s_job_runs_again_once_its_orphans_are_dead(local):
    shop = local.load(
        PROGRAMS
        + """
    @app.task
    def fragile():
        if fusee.current().attempt == 1:
            note("left", int(subprocess.check_output(LEAVE)))
            os._exit(5)
    """
    )
    job = shop.fragile.enqueue()
    local.drain()
    assert (job.state, job.attempts) == ("done", 2) and "with code 5" in job.history[0].error
    assert not alive(local.notes("left")[0].words[1])
