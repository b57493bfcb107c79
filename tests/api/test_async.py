"""Async tasks, many in one worker."""

import asyncio

import pytest
from support.project import alive
from support.waiting import until

import fusee

NEIGHBOUR = """
        import threading

        async def wait_for(name):
            while not released(name):
                await asyncio.sleep(0.005)

        @app.task(retry=0)
        async def neighbour():
            note("neighbour")
            await wait_for("neighbour")
"""


def with_neighbours(local, source):
    shop = local.load(NEIGHBOUR + source)
    local.start(workers=1)
    neighbours = shop.neighbour.enqueue_many([{}] * 3)
    local.wait("neighbour", count=3)
    return shop, neighbours


def outcomes(local, neighbours):
    local.release("neighbour")
    for job in neighbours:
        job.result("20s")
    return {tuple(attempt.outcome for attempt in job.history) for job in neighbours}


def test_a_worker_runs_as_many_as_its_concurrency_each_with_its_own_job_and_output(local):
    shop = local.load("""
        running = set()

        @app.task
        async def work(n: int):
            running.add(n)
            note(len(running))
            await asyncio.sleep(0.05)
            await asyncio.to_thread(print, n)
            running.remove(n)
            return fusee.current().id
    """)
    jobs = shop.work.enqueue_many({"n": n} for n in range(30))
    local.drain(workers=1, concurrency=7)
    assert max(note.words[0] for note in local.notes()) == 7
    assert [job.result() for job in jobs] == [job.id for job in jobs]
    assert [job.history[0].output for job in jobs] == [b"%d\n" % n for n in range(30)]


def test_a_timeout_or_a_stall_cancels_the_job_and_leaves_the_worker_alone(local):
    shop, neighbours = with_neighbours(
        local,
        """
        @app.task(retry=0)
        async def slow():
            try:
                await asyncio.sleep(100)
            except asyncio.CancelledError:
                await asyncio.sleep(0.01)
                note("tidied")
                raise
        """,
    )
    jobs = [shop.slow.using(**{limit: "100ms"}).enqueue() for limit in ("timeout", "stall")]
    until(lambda: {job.state for job in jobs} == {"failed"})
    assert [job.history[0].outcome for job in jobs] == ["timeout", "stalled"]
    assert len(local.notes("tidied")) == 2 and outcomes(local, neighbours) == {("done",)}


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("await block()", "timeout"),
        ("await asyncio.gather(block(), block())", "timeout"),
        ("await asyncio.to_thread(time.sleep, 100)", "timeout"),
        ("await deaf()", "timeout"),
        ("await asyncio.gather(die())", "crashed"),
    ],
)
def test_a_job_that_takes_its_worker_down_is_charged_and_its_neighbours_are_not(
    local, body, outcome
):
    shop, neighbours = with_neighbours(
        local,
        f"""
        async def block():
            time.sleep(100)

        async def die():
            os._exit(3)

        async def deaf():
            while True:
                try:
                    await asyncio.sleep(100)
                except asyncio.CancelledError:
                    pass

        @app.task(retry=0, timeout="300ms", grace="200ms")
        async def bad():
            {body}
        """,
    )
    bad = shop.bad.enqueue()
    until(lambda: bad.state == "failed")
    assert [a.outcome for a in bad.history] == [outcome] * (3 if outcome == "crashed" else 1)
    for history in outcomes(local, neighbours):
        assert set(history) == {"interrupted", "done"}


def test_a_cancelled_job_ends_only_with_its_own_thread_and_processes(local):
    shop, neighbours = with_neighbours(
        local,
        """
        STUBBORN = "import signal, time; signal.signal(15, signal.SIG_IGN); print(); time.sleep(99)"

        @app.task(grace="3s")
        async def spawns(name):
            child = await asyncio.create_subprocess_exec(
                sys.executable, "-Suc", STUBBORN, stdout=subprocess.PIPE, env=dict(os.environ)
            )
            await child.stdout.readline()
            note(name, child.pid)
            await child.wait()

        @app.task(grace="60s")
        async def threads():
            try:
                await asyncio.to_thread(lambda: (note("thread"), hold("thread")))
            finally:
                note("cancel came")
        """,
    )
    doomed = shop.spawns.enqueue("doomed")
    [first] = local.wait("doomed")
    spared, threads = shop.spawns.enqueue("spared"), shop.threads.enqueue()
    [second], _ = local.wait("spared"), local.wait("thread")
    threads.cancel(), local.wait("cancel came"), doomed.cancel()
    until(lambda: doomed.state == "cancelled")
    assert (alive(first.words[1]), alive(second.words[1])) == (False, True)
    assert (spared.state, threads.state) == ("running", "running")
    local.release("thread")
    until(lambda: threads.state == "cancelled")
    assert outcomes(local, neighbours) == {("done",)}


def test_a_job_that_reads_stopping_may_wrap_up_and_is_cancelled_if_it_dawdles(local):
    shop, neighbours = with_neighbours(
        local,
        """
        @app.task(grace="5s")
        async def watches(pause):
            while not fusee.current().stopping:
                note("watching", pause)
                await asyncio.sleep(pause)
            note("wrapped up", pause)
        """,
    )
    jobs = [shop.watches.enqueue(pause) for pause in (0.02, 100)]
    local.wait("watching", 100)
    assert all(job.cancel() for job in jobs)
    until(lambda: {job.state for job in jobs} == {"cancelled"})
    assert [note.words[1] for note in local.notes("wrapped up")] == [0.02]
    assert outcomes(local, neighbours) == {("done",)}


def test_results_can_be_awaited_also_by_a_job(local):
    shop = local.load("""
        import anyio

        @app.task(retry=0)
        async def half(n: int):
            async with anyio.create_task_group() as group:
                group.start_soon(anyio.sleep, 100)
                await anyio.sleep(0)
                group.cancel_scope.cancel()
            return 10 // n

        @app.task
        async def parent():
            return await (await half.aenqueue(2))
    """)

    async def main():
        waiting = await shop.parent.aenqueue()
        with pytest.raises(fusee.ResultTimeout, match="Is a node running"):
            await waiting.aresult("20ms")
        local.start(workers=1)
        with pytest.raises(fusee.JobFailed, match="ZeroDivisionError"):
            await (await shop.half.aenqueue(0))
        return await waiting, await local.app.group(shop.half.step(n) for n in (1, 10))

    assert asyncio.run(main()) == (5, [10, 1])


def test_a_job_that_closes_the_event_loop_does_not_crash_the_next(local):
    shop = local.load("""
        @app.task(retry=0)
        def legacy():
            asyncio.get_event_loop().close()

        @app.task(at_most_once=True)
        async def pid():
            return os.getpid()
    """)
    local.start(workers=1)
    first = shop.pid.enqueue().result(timeout=30)
    shop.legacy.enqueue().result(timeout=30)
    assert shop.pid.enqueue().result(timeout=30)
    until(lambda: not alive(first))  # what its start hooks opened has gone with that loop
