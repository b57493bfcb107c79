"""Slices, the pool's size, and stopping a node."""

import signal
import sys

import pytest
from support.project import alive
from support.waiting import until

LONG = """
    @app.task(retry=0)
    def long(name="a"):
        note("start", name)
        hold("go")
"""


def test_jobs_behind_a_slow_one_in_its_slice_do_not_wait_for_it(project):
    shop = project.load("""
        @app.task
        def step(n):
            note(n)
            if n == 1500:
                hold("go")
    """)
    jobs = shop.step.enqueue_many({"n": n} for n in range(3000))
    node = project.start(workers=2)
    until(lambda: len(project.app.jobs(state="done")) == 2999)
    assert project.app.jobs(state="running") == [jobs[1500]]
    project.release("go")
    jobs[1500].result("20s")
    assert sorted(note.words[0] for note in project.notes()) == list(range(3000))
    assert {job.attempts for job in jobs[1400:1700]} == {1}
    node.stop()
    assert 3000 <= node.starts_logged() < 3010  # A starved worker may hand one back late.


def test_the_pool_grows_to_its_limit_and_shrinks_when_idle(local):
    shop = local.load(LONG)
    local.start(workers=3, idle_timeout="200ms")
    jobs = shop.long.enqueue_many({"name": n} for n in range(5))
    workers = {note.pid for note in local.wait("start", count=3)}
    assert [job.state for job in jobs] == ["running"] * 3 + ["ready"] * 2
    local.release("go")
    assert {note.pid for note in local.wait("start", count=5)} == workers
    until(lambda: sum(map(alive, workers)) == 1, what="all but one worker to leave")


def test_a_full_pool_and_a_backlog_do_not_hold_up_schedules_or_commands(project):
    shop = project.load(
        LONG
        + """
    @app.schedule(every="100ms")
    def tick():
        note("tick")

    script = app.command("script", [sys.executable, "-c", "pass"])
    """
    )
    shop.long.enqueue_many({} for _ in range(2000))
    project.start(workers=1)
    project.wait("start")
    project.wait("tick", count=len(project.notes("tick")) + 3)
    shop.script.enqueue().result("20s")
    assert len(project.notes("start")) == 1


def test_slow_schedules_that_are_due_together_each_get_a_process(local):
    local.load("""
        for n in range(12):
            app.schedule(every="500ms", name=f"s{n}")(lambda: (note("start"), hold("go"))[0])
    """)
    local.start(workers=1)
    assert len({note.pid for note in local.wait("start", count=12)}) == 12


def test_sigterm_lets_running_jobs_finish_and_starts_no_other(project):
    shop = project.load(LONG)
    running, waiting = shop.long.enqueue(), shop.long.enqueue()
    node = project.start(workers=1)
    project.wait("start")
    node.process.terminate()
    node.logged("stopping: waiting up to")
    project.release("go")
    assert node.wait() == 0
    assert (running.state, waiting.state) == ("done", "ready")


@pytest.mark.parametrize("impatient", [False, True], ids=["deadline", "second signal"])
def test_a_job_that_outlasts_the_shutdown_returns_to_the_queue_with_its_retries(local, impatient):
    shop = local.load(
        LONG + '    script = app.command("script", "echo started; sleep 600", retry=0)'
    )
    job, script = shop.long.enqueue(), shop.script.enqueue()
    node = local.start(shutdown_timeout="10m" if impatient else "0s")
    until(lambda: local.notes("start") and script.history and script.history[0].output)
    family = [process.pid for process in node.family()]
    node.process.terminate()
    if impatient:
        node.logged("stopping")
        node.process.send_signal(signal.SIGINT)
    else:
        node.logged("stopping: waiting up to 0s")
    assert node.wait() == 0
    assert not any(map(alive, family))
    assert (job.state, script.state) == ("ready", "ready") and "shut down" in job.error
    script.cancel()
    local.release("go")
    local.drain()
    assert (job.state, job.attempts) == ("done", 2)  # with retry=0


def test_a_job_sees_that_its_node_is_stopping(local):
    shop = local.load("""
        @app.task
        def polite():
            note("start")
            while not fusee.current().stopping:
                time.sleep(0.005)
            return "wrapped up"
    """)
    job = shop.polite.enqueue()
    node = local.start(shutdown_timeout="10m")
    local.wait("start")
    assert node.stop() == 0
    assert job.result(0) == "wrapped up"


def test_drain_fires_no_schedule_and_leaves_future_and_unknown_jobs(local):
    shop = local.load("""
        @app.schedule(every="100ms")
        def tick():
            note("tick")

        @app.task
        def spawn(depth):
            time.sleep(0.1)
            if depth:
                spawn.enqueue(depth - 1)
    """)
    shop.spawn.enqueue(3)
    future, unknown = shop.spawn.using(delay="1h").enqueue(0), local.app.enqueue("elsewhere")
    local.drain()
    assert len(local.app.jobs(state="done")) == 4 and not local.notes()
    assert (future.state, unknown.state) == ("scheduled", "ready")


def test_a_job_may_use_multiprocessing_and_fork(local):
    shop = local.load("""
        import multiprocessing

        def square(n):
            print("child", n)
            return n * n

        @app.task(retry=0)
        def pooled():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(square, range(4))

        @app.task(retry=0)
        def careless():
            if child := os.fork():
                os.waitpid(child, 0)  # the child returns from the job too

        @app.task
        def step(n):
            note(n)
    """)
    pooled, careless = shop.pooled.enqueue(), shop.careless.enqueue()
    shop.step.enqueue_many({"n": n} for n in range(200))
    local.drain(workers=1)
    assert (pooled.result(), careless.state, careless.attempts) == ([0, 1, 4, 9], "done", 1)
    assert len(local.notes()) == 200


def test_the_log_says_what_started_and_ended_and_keeps_escape_codes_out(local):
    shop = local.load(r"""
        @app.task(name="mail", retry=0)
        def mail(fail):
            if fail:
                raise ValueError("bad \x1b[2J address")
    """)
    good, bad = shop.mail.enqueue(False), shop.mail.enqueue(True)
    log = local.drain().log()
    assert f"job {good.id} mail started" in log and f"job {good.id} mail done in" in log
    assert f"job {bad.id} mail failed after" in log and r"ValueError: bad \x1b[2J address" in log
    assert "\x1b" not in log


def test_a_tick_runs_what_it_fired_although_its_worker_starts_slowly(local):
    local.load("""
        app.on_worker_start(lambda: time.sleep(1.5))
        app.schedule(every="100ms", name="tick")(note)
    """)
    assert local.start(ready=False, duration="500ms").wait() == 0
    assert local.notes()


@pytest.mark.skipif(sys.platform == "win32", reason="has no signal mask")
def test_a_node_that_inherits_blocked_signals_still_stops(local):
    local.write("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])")
    node = local.start()
    node.process.terminate()
    assert node.wait(20) == 0
