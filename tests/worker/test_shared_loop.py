"""The jobs in one event loop do not hold each other up, or fill their worker's memory."""

from support.waiting import until

from fusee.model import limits


def test_each_job_s_sync_to_async_calls_have_a_thread_of_their_own(local):
    shop = local.load("""
        import threading
        from asgiref.sync import sync_to_async

        together = threading.Barrier(5, timeout=10)

        @app.task(retry=0)
        async def job():
            first = await sync_to_async(threading.get_ident)()
            await sync_to_async(together.wait)()
            assert await sync_to_async(threading.get_ident)() == first
            return first
    """)
    jobs = shop.job.enqueue_many([{}] * 50)
    local.drain(workers=1, concurrency=5)
    assert 5 <= len({job.result() for job in jobs}) < 25  # Later jobs use the threads again.


def test_large_arguments_mean_fewer_jobs_at_once(local):
    shop = local.load("""
        running = set()

        @app.task
        async def job(text):
            running.add(fusee.current().id)
            note(len(running))
            while not released("go"):
                await asyncio.sleep(0.01)
            running.remove(fusee.current().id)
    """)
    jobs = shop.job.enqueue_many([{"text": "x" * 900_000}] * 14)
    fitting = limits.CONCURRENT_BYTES // 900_000 + 1
    local.start(workers=1)
    local.wait(count=fitting)
    assert len(local.app.jobs("running")) == fitting
    local.release("go")
    until(lambda: all(job.state == "done" for job in jobs))
    assert max(note.words[0] for note in local.notes()) == fitting


BLOCKER = """
from fusee.model import limits

limits.BLOCKED_LOOP = 0.5

@app.task(retry=0, grace=0)
async def blocker():
    note("blocker")
    hold("blocker")

@app.task(retry=0)
async def waiter():
    note("waiter")
    while not released("waiter"):
        await asyncio.sleep(0.01)
    return os.getpid()
"""


def test_jobs_that_a_blocked_loop_has_not_begun_go_to_another_worker(local):
    shop = local.load(BLOCKER)
    local.release("waiter")
    blocker, behind = shop.blocker.enqueue(), shop.waiter.enqueue()
    local.start(workers=2)
    [blocked] = local.wait("blocker")
    later = shop.waiter.enqueue()
    assert blocked.pid not in (behind.result("20s"), later.result("20s"))
    local.release("blocker")
    blocker.result("20s")
    assert [job.attempts for job in (blocker, behind, later)] == [1, 1, 1]
    assert len(local.notes("waiter")) == 2


def test_a_job_that_blocks_running_neighbours_runs_again_alone_and_nobody_is_charged(local):
    shop = local.load(BLOCKER)
    waiter = shop.waiter.enqueue()
    local.start(workers=2)
    local.wait("waiter")
    blocker = shop.blocker.enqueue()
    _, again = local.wait("blocker", count=2)
    local.release("waiter")
    assert waiter.result("20s") != again.pid
    local.release("blocker")
    blocker.result("20s")
    for job in (waiter, blocker):
        assert [attempt.outcome for attempt in job.history] == ["interrupted", "done"]
        assert f"job {blocker.id} was blocking the event loop" in job.history[0].error


def test_jobs_that_end_together_keep_their_own_times_and_output(project):
    shop = project.load("""
        together = asyncio.Barrier(40)

        @app.task
        async def job(number):
            time.sleep(0.002)  # So the jobs start one after another.
            if number % 2:
                print("job", number)
            await together.wait()
            return number
    """)
    jobs = shop.job.enqueue_many([{"number": number} for number in range(40)])
    project.drain(workers=1)
    assert [job.result() for job in jobs] == list(range(40))
    attempts = [job.history[0] for job in jobs]
    assert [one.output.decode() for one in attempts] == [
        f"job {n}\n" if n % 2 else "" for n in range(40)
    ]
    starts = [one.started for one in attempts]
    assert starts == sorted(set(starts))
    assert max(starts) < min(one.finished for one in attempts)
