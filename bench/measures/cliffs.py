"""What a job costs beside something that should make no difference to it."""

import contextlib
import time

import psutil

from bench.harness import Workers, cpu_meter, job, percentiles, take_runs
from bench.probe import SETTINGS, URL

JOBS, APART = 60, 0.03


def beside(system, n, obstacle):
    """One node's latency and CPU for each job: alone, and then beside `n` of something."""
    with Workers(system) as workers, contextlib.ExitStack() as stack:
        workers.warm_up(system)
        before = _trickle(system, workers)
        globals()[obstacle](system, workers, n, stack)
        _settle(workers)
        return _trickle(system, workers) | {f"alone_{name}": one for name, one in before.items()}


def alone(system):
    with Workers(system) as workers:
        workers.warm_up(system)
        _settle(workers)
        return _trickle(system, workers)


def _processes(workers):
    if "server_pid" not in SETTINGS:
        return workers.family()
    server = psutil.Process(SETTINGS["server_pid"])
    return [*workers.family(), server, *server.children()]


def _trickle(system, workers):
    sent, spent = [], cpu_meter(lambda: _processes(workers))
    for number in range(JOBS):
        sent.append(time.time())
        system.enqueue([job(number)])
        workers.finish(number + 1)
        time.sleep(APART)
    cpu_ms = spent() / JOBS * 1000
    runs = take_runs(JOBS)
    return percentiles(runs[n][0] - at for n, at in enumerate(sent)) | {"cpu_ms": cpu_ms}


def _settle(workers, seconds=30):
    """Until the node has taken in what was added, which it does only once."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        spent = cpu_meter(workers.family)
        time.sleep(1)
        if spent() < 0.02:
            return


def _add(task, count):
    for first in range(0, count, 10_000):
        task.enqueue_many({"job": job(n)} for n in range(first, min(count, first + 10_000)))


def unserved_queues(system, workers, n, stack):
    for number in range(n):
        _add(system.task.using(queue=f"other{number}"), 3)


def paused_queues(system, workers, n, stack):
    for number in range(n):
        system.app.pause(f"other{number}")
    unserved_queues(system, workers, n, stack)


def paused_backlog(system, workers, n, stack):
    system.app.pause("other")
    _add(system.task.using(queue="other"), n)


def future_jobs(system, workers, n, stack):
    _add(system.task.using(delay="1d"), n)


def blocked_jobs(system, workers, n, stack):
    system.block(n)


def dependent_jobs(system, workers, n, stack):
    first = system.task.using(delay="1d").enqueue(job(0))
    _add(system.task.using(after=[first]), n)


def expiring_jobs(system, workers, n, stack):
    _add(system.task.using(delay="1d", expires="2d"), n)


def snapshot(system, workers, n, stack):
    """`n` jobs run, ten at a time, while a transaction is open as that of `pg_dump` is."""
    import psycopg  # only this obstacle needs a server

    dump = stack.enter_context(psycopg.connect(URL))
    dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    dump.execute("SELECT count(*) FROM fusee_job")
    for first in range(0, n, 10):
        system.enqueue_many([job(number) for number in range(first, min(n, first + 10))])
        workers.finish(min(n, first + 10))
    take_runs(n)
