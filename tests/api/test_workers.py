"""Hooks, worn-out workers, and deploys that add or rename a task."""

from collections import Counter

import pytest

import fusee


@pytest.mark.parametrize("spawn", [False, True])
def test_hooks_run_in_each_worker_and_around_each_job(local, spawn):
    shop = local.load("""
        loops = []

        @app.on_worker_start
        async def connect():
            loops.append(asyncio.get_running_loop())
            note("start")

        @app.on_worker_stop
        def disconnect():
            note("stop")

        @app.around_job
        def watch(job):
            note("before", job.id)
            try:
                yield
            except Exception as error:
                note(type(error).__name__)
                raise
            note("after", job.id)

        @app.task(retry=0)
        def fails():
            raise OSError

        @app.task
        async def works():
            return loops == [asyncio.get_running_loop()]
    """)
    first, second = shop.fails.enqueue(), shop.works.enqueue()
    local.drain(workers=1, spawn=spawn)
    [pid] = {note.pid for note in local.notes("before")}
    expected = [["start"], ["before", 1], ["OSError"], ["before", 2], ["after", 2], ["stop"]]
    assert [note.words for note in local.notes() if note.pid == pid] == expected
    assert (first.state, second.result()) == ("failed", True)


def test_a_start_hook_that_fails_is_logged_and_costs_no_job_an_attempt(local):
    shop = local.load("""
        @app.on_worker_start
        def connect():
            assert released("up"), "the cache is down"

        @app.task(retry=0)
        def work(): ...
    """)
    job = shop.work.enqueue()
    local.start(ready=False).logged("the cache is down")
    local.release("up")
    assert (job.result("30s"), job.attempts) == (None, 1)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_worker_is_replaced_after_its_count_of_jobs(local, kind):
    shop = local.load(f"""
        @app.task(retry=0)
        {kind} work():
            note("job")

        app.on_worker_stop(lambda: note("stop"))
    """)
    jobs = shop.work.enqueue_many([{}] * 20)
    local.drain(workers=2, max_jobs=3)
    counts = Counter(note.pid for note in local.notes("job"))
    assert (max(counts.values()), counts.total()) == (3, 20)
    assert {job.attempts for job in jobs} == {1}
    assert set(counts) <= {note.pid for note in local.notes("stop")}


def test_a_worker_over_its_memory_is_replaced_between_jobs_and_its_sibling_is_not(local):
    shop = local.load("""
        kept = []

        @app.task(retry=0)
        def work(megabytes=0, wait=None):
            kept.append(b"x" * (megabytes << 20))
            note(wait)
            if wait:
                hold(wait)
            return os.getpid()
    """)
    node = local.start(workers=2, max_memory="120MB")
    sibling = shop.work.enqueue(wait="go")
    local.wait("go")
    lean = shop.work.enqueue().result("20s")
    assert shop.work.enqueue(130).result("20s") == lean
    assert shop.work.enqueue().result("20s") != lean
    node.logged("MB of memory")
    local.release("go")
    assert (sibling.result("20s"), sibling.attempts) == (local.notes("go")[0].pid, 1)


def test_a_renamed_task_runs_the_jobs_of_its_old_name(lite):
    old = fusee.App(lite.store.address)
    waiting = old.task(name="mail")(lambda to: None).enqueue("a")
    lite.task(name="send_mail", aliases=["mail"])(lambda to: to)
    fresh = lite.enqueue("mail", ["b"])
    assert (lite.drain(), waiting.result(), fresh.task) == (2, "a", "send_mail")
    old.close()


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_in_a_rolling_deploy_a_new_task_s_jobs_wait_for_a_new_node_and_hold_up_none(project):
    old = """
        @app.task
        def known(): ...
    """
    project.load(old).app.close()
    project.start(workers=1)
    shop = project.load(f"""{old}
        @app.task(priority=9)
        def fresh(): ...
    """)
    jobs = [
        *shop.fresh.enqueue_many([{}] * 2500),
        fusee.App(project.database).enqueue(shop.fresh.name),
    ]
    shop.known.enqueue().result("20s")
    assert {(job.state, job.attempts) for job in (jobs[0], jobs[-1])} == {("ready", 0)}
    project.drain()
    assert len(project.app.jobs("done")) == 2502
    jobs[-1].app.close()


def test_a_job_that_closes_its_output_leaves_it_open_for_the_next(local):
    shop = local.load("""
        @app.task(retry=0)
        def report():
            with sys.stdout as file:
                print("a line", file=file)
    """)
    jobs = shop.report.enqueue_many([{}, {}])
    local.drain(workers=1)
    assert [(job.state, job.history[0].output) for job in jobs] == [("done", b"a line\n")] * 2
