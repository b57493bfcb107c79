"""`threaded=True`: many synchronous jobs at once in one worker."""

import os

import pytest
from support.project import alive
from support.waiting import until

import fusee
from fusee.system.cpus import usable_cores


def test_jobs_run_side_by_side_and_each_has_its_own_output_hooks_and_requests(local):
    shop = local.load("""
        import threading

        together = threading.Barrier(20, timeout=20)

        @app.around_job
        def traced(job):
            print("before", job.id)
            yield

        @app.task
        def child(number):
            return number

        @app.task(threaded=True, retry=0)
        def job(number):
            together.wait()
            helper = threading.Thread(target=lambda: print("helper", fusee.current().id))
            helper.start()
            helper.join()
            if number == 0:
                raise ValueError("no stock")
            return os.getpid(), child.enqueue(number).id

        async def double(number):
            await asyncio.sleep(0)
            return 2 * number, fusee.current().id

        @app.task(threaded=True)
        def decorated(number):
            return double(number)
    """)
    failing, *jobs = shop.job.enqueue_many({"number": n} for n in range(40))
    decorated = shop.decorated.enqueue(4)
    local.drain(workers=1, concurrency=20)
    assert len({job.result()[0] for job in jobs}) == 1
    assert [local.app.job(job.result()[1]).result() for job in jobs] == list(range(1, 40))
    for job in (failing, *jobs):
        assert job.history[0].output == f"before {job.id}\nhelper {job.id}\n".encode()
    assert "no stock" in failing.error
    assert decorated.result() == [8, decorated.id]


def test_a_timeout_or_a_cancel_ends_one_thread_and_spares_its_neighbours(local):
    shop = local.load("""
        @app.task(threaded=True, retry=0, grace="20s")
        def job(name):
            note("start", name)
            try:
                if name == "process":
                    subprocess.run([sys.executable, "-c", "import time; time.sleep(60)"])
                hold("go")
            finally:
                note("finally", name)
    """)
    local.start(workers=1)
    neighbour, cancelled, waiter = map(shop.job.enqueue, ["neighbour", "cancelled", "process"])
    local.wait("start", count=3)
    late = shop.job.using(timeout="500ms").enqueue("late")
    cancelled.cancel()
    waiter.cancel()
    until(lambda: [late.state, cancelled.state, waiter.state] == ["failed", *["cancelled"] * 2])
    assert "timed out" in late.error
    assert {note.words[1] for note in local.notes("finally")} == {"late", "cancelled", "process"}
    local.release("go")
    neighbour.result("20s")
    assert neighbour.attempts == 1


def test_a_thread_that_is_ended_while_it_waits_to_log_leaves_no_lock_held(local):
    shop = local.load("""
        import logging

        class Slow(logging.Handler):
            def emit(self, record):
                note("emit")
                hold("go")

        log = logging.getLogger("shop")
        log.addHandler(Slow())

        @app.task(threaded=True, retry=0, grace="20s")
        def job():
            note("start")
            log.warning("hello")
    """)
    local.start(workers=1)
    holder = shop.job.enqueue()
    local.wait("emit")
    waiter = shop.job.using(timeout="100ms").enqueue()
    until(lambda: waiter.history and b"the job's own thread" in waiter.history[0].output)
    local.release("go")
    holder.result("20s")
    until(lambda: waiter.state == "failed")
    for later in shop.job.enqueue_many([{}] * 3):
        later.result("20s")


def test_durable_calls_and_async_hooks_work_on_a_thread(local):
    shop = local.load("""
        @app.around_job
        async def traced(job):
            print("in")
            yield
            print("out")

        @app.task(threaded=True, retry=0)
        def durable():
            job = fusee.current()
            first = job.step("count", time.time_ns)
            job.sleep("rest", "50ms")
            return job.step("double", lambda: 2 * first) // first
    """)
    job = shop.durable.enqueue()
    local.start(workers=1)
    assert job.result("20s") == 2
    assert job.history[0].output.endswith(b"in\nout\n")


def test_a_thread_that_outlasts_its_grace_costs_the_worker_and_no_neighbour_s_retry(local):
    shop = local.load("""
        @app.task(threaded=True, retry=0, grace="200ms")
        def job(is_stuck):
            note("start")
            time.sleep(60) if is_stuck else hold("go")
    """)
    local.start(workers=1)
    neighbour = shop.job.enqueue(False)
    [first] = local.wait("start")
    stuck = shop.job.using(timeout="500ms").enqueue(True)
    until(lambda: stuck.state == "failed")
    assert "timed out" in stuck.error and not alive(first.pid)
    local.release("go")
    neighbour.result("20s")
    assert [attempt.outcome for attempt in neighbour.history] == ["interrupted", "done"]


@pytest.mark.skipif(os.name == "nt", reason="it needs SIGKILL")
def test_a_job_that_crashes_the_worker_is_found_and_its_neighbours_are_not_charged(local):
    shop = local.load("""
        @app.task(threaded=True, retry=0)
        def job(crashes):
            attempt = fusee.current().attempt
            if crashes:
                hold(min(attempt, 2))
                os.kill(os.getpid(), signal.SIGKILL)
            if attempt <= 2:
                note("start", attempt)
                hold("never")
    """)
    culprit, *others = map(shop.job.enqueue, [True, False, False])
    local.start(workers=1)
    for attempt in (1, 2):
        local.wait("start", attempt, count=2)
        local.release(attempt)
    until(lambda: culprit.state == "failed")
    assert "crashed 3 times" in culprit.error
    for job in others:
        job.result("20s")
        assert [attempt.outcome for attempt in job.history] == ["lost", "lost", "done"]


def test_a_backlog_that_lasts_gets_all_workers(local):
    shop = local.load("""
        @app.task(threaded=True)
        def job():
            note("start")
            hold("go")
    """)
    workers = 2 * usable_cores() + 1
    shop.job.enqueue_many([{}] * (workers + 1))
    local.start(workers=workers, concurrency=1)
    assert len({note.pid for note in local.wait("start", count=workers)}) == workers


def test_it_is_for_synchronous_functions_and_is_declared_with_them(tmp_path):
    app = fusee.App(str(tmp_path / "store.db"))

    async def fetch(): ...

    def poll(): ...

    with pytest.raises(fusee.UsageError, match="is async"):
        app.task(threaded=True)(fetch)
    with pytest.raises(fusee.UsageError, match="give true or false"):
        app.task(threaded="yes")(poll)
    with pytest.raises(fusee.UsageError, match="not an option here"):
        app.command("backup", "true", threaded=True)
    task = app.task(threaded=True)(poll)
    with pytest.raises(fusee.UsageError, match="not an option here"):
        task.using(threaded=False)
    assert app.schedule(every="1h", name="stacked")(task).handler.spec.kind == "threaded"
    assert app.loop(threaded=True, name="looped")(poll).handler.spec.kind == "threaded"
