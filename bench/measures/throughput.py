"""Jobs a second, into the store and out of it."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from bench.harness import Failed, Workers, fill, job, logged, take_runs
from bench.measures import latency
from bench.probe import SETTINGS, URL


def enqueue(system, threads=1):
    """One call for each job, for 1.5 s, with no worker running."""

    def jobs():
        while time.perf_counter() < began + 1.5:
            yield job(next(numbers))

    system.enqueue([job(-1)])
    numbers, began = itertools.count(), time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(system.enqueue, [jobs() for _ in range(threads)]))
    return _stored(system, next(numbers), time.perf_counter() - began)


def in_transactions(system, tasks):
    """For 2 s, each asyncio task has a connection, and commits one transaction for each job."""
    import asyncio

    import asyncpg
    import uvloop

    async def enqueue_one(connection):
        async with connection.transaction():
            await system.enqueue_on(connection, job(next(numbers)))

    async def enqueue_until(connection, end):
        while time.perf_counter() < end:
            await enqueue_one(connection)

    async def main():
        connections = [await asyncpg.connect(URL) for _ in range(tasks)]
        for connection in connections * 2:  # so that each has prepared its statements
            await enqueue_one(connection)
        began = time.perf_counter()
        await asyncio.gather(*(enqueue_until(one, began + 2) for one in connections))
        return time.perf_counter() - began

    numbers = itertools.count()
    seconds = uvloop.run(main())
    total = next(numbers)
    _stored(system, total - 1, seconds)
    return {"per_s": (total - 2 * tasks) / seconds}


def bulk(system, n):
    """The bulk call, 1,000 jobs at a time."""
    jobs = [job(number) for number in range(n)]
    system.enqueue_many([job(-1)])
    began = time.perf_counter()
    fill(system, jobs)
    return _stored(system, n, time.perf_counter() - began)


def _stored(system, count, seconds):
    if (found := system.unfinished(count + 2) - 1) != count:  # one job came before the clock
        raise Failed(f"the store holds {found} of {count} jobs")
    return {"per_s": count / seconds}


def drain(system, n, seconds=30, runs_each=1, producer=False):
    """A backlog, from the first job's start until the store shows the last one finished."""

    def more():
        while logged() < n and time.monotonic() < deadline:
            yield job(next(numbers))

    fill(system, [job(number) for number in range(n)])
    numbers, deadline = itertools.count(n), time.monotonic() + seconds
    with Workers(system) as workers:
        if producer:
            workers.finish(1)
            system.enqueue(more())
        total = next(numbers) * runs_each
        workers.finish(total, seconds)
        if not workers.within(10, lambda: not system.unfinished(1)):
            raise Failed("every job ran, but the store still holds some as unfinished")
        settled = time.time()
    runs = take_runs(total).values()
    first, last = min(began for began, _ in runs), max(ended for _, ended in runs)
    busy = sum(ended - began for began, ended in runs) / SETTINGS.get("workers", 2)
    return {
        "per_s": total / (settled - first),
        "seconds": settled - first,
        "busy_pct": busy / (last - first) * 100,
    }


def waiting(system, n):
    """Jobs that wait, from the first one's start to the last one's end.

    Memory is read right afterwards, since that is slow. No thread or worker has exited by then.
    """
    fill(system, [job(number) for number in range(n)])
    with Workers(system) as workers:
        workers.finish(n)
        memory = workers.memory_mb()
    runs = take_runs(n).values()
    seconds = max(ended for _, ended in runs) - min(began for began, _ in runs)
    return {"per_s": n / seconds, "pss_mb": memory}


def partial_drain(system, n, seconds):
    """The first seconds of a backlog, for a peer that would take minutes over all of it."""
    fill(system, [job(number) for number in range(n)])
    with Workers(system) as workers:
        workers.finish(1)
        workers.within(seconds, lambda: logged() >= n)
    starts = [began for began, _ in take_runs().values()]
    return {"per_s": len(starts) / (max(starts) - min(starts)), "ran": len(starts)}


def deep_drain(system, n, then):
    """A huge backlog; a usual one with that in the history; single jobs while it is pruned."""
    waiting = drain(system, n, seconds=180)
    history = drain(system, max(1, round(n * then)))
    return {
        "waiting_per_s": waiting["per_s"],
        "history_per_s": history["per_s"],
        "pruning_max_ms": latency.start(system, keep_rows=0)["max_ms"],
    }


def blocked_drain(system, n):
    """A backlog behind as many jobs that all wait for one busy key."""
    system.block(n)
    return drain(system, n)
