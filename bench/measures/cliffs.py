"""What a job costs beside something that should make no difference to it."""

import contextlib
import os
import sqlite3
import threading
import time

from support import sql

from bench.harness import (
    Failed,
    Workers,
    cpu_meter,
    database_processes,
    fill,
    job,
    percentiles,
    take_runs,
)
from bench.probe import RETRY_LOG, SETTINGS, URL

JOBS, APART = 60, 0.03


def beside(system, n, obstacle):
    """One node's latency and CPU for each job: alone, and then beside `n` of something."""
    with Workers(system) as workers, contextlib.ExitStack() as stack:
        workers.warm_up(system)
        before = _trickle(system, workers)
        globals()[obstacle](system, workers, n, stack)
        _settle(workers)
        after = _trickle(system, workers)
        return after | {f"alone_{name}": one for name, one in before.items()}


def alone(system):
    with Workers(system) as workers:
        workers.warm_up(system)
        _settle(workers)
        return _trickle(system, workers)


def backlog_beside_snapshot(system, n, jobs=1000):
    """The CPU for each job of a backlog in which every job takes a turn of its own."""

    def cpu_ms():
        spent = cpu_meter(lambda: _processes(workers))
        _add(system.task.using(at_most_once=True), jobs)
        workers.finish(jobs, 60)
        take_runs(jobs)
        return spent() / jobs * 1000

    with Workers(system) as workers, contextlib.ExitStack() as stack:
        workers.warm_up(system)
        alone = cpu_ms()
        snapshot(system, workers, n, stack)
        return {"cpu_ms": cpu_ms(), "alone_cpu_ms": alone}


def pruning(system, n):
    """The latency while `n` finished jobs are being pruned, and the CPU once they have gone."""
    fill(system, [job(number) for number in range(n)])
    with Workers(system) as workers:
        workers.finish(n, 120)
        take_runs(n)
        _settle(workers)
        before = _trickle(system, workers)
    with Workers(system, keep_rows=0) as workers:
        workers.warm_up(system)
        during = _trickle(system, workers, jobs=20)
        if len(system.app.jobs(state="done", limit=100)) < 100:
            raise Failed("the history was gone before the jobs had run")
        _settle(workers)
        after = during | {"cpu_ms": _trickle(system, workers)["cpu_ms"]}
    return after | {f"alone_{name}": one for name, one in before.items()}


def _processes(workers):
    return {*workers.family(), *database_processes(workers)}


def _trickle(system, workers, jobs=JOBS):
    retries = _retries()
    sent, spent = [], cpu_meter(lambda: _processes(workers))
    for number in range(jobs):
        sent.append(time.time())
        system.enqueue([job(number)])
        workers.finish(number + 1)
        time.sleep(APART)
    cpu_ms = spent() / (jobs + _retries() - retries) * 1000
    runs = take_runs(jobs)
    return percentiles(runs[n][0] - at for n, at in enumerate(sent)) | {"cpu_ms": cpu_ms}


def _retries():
    return os.path.getsize(RETRY_LOG) if os.path.exists(RETRY_LOG) else 0


def _settle(workers, seconds=30):
    """Until the node has taken in what was added, which it does only once."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        spent, retries = cpu_meter(workers.family), _retries()
        time.sleep(1)
        if spent() < 0.02 or 0 < _retries() - retries < 100:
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


def expired_jobs(system, workers, n, stack):
    _add(system.task.using(delay="1s", queue="other", expires="2s"), n)
    time.sleep(2)


def retrying_jobs(system, workers, n, stack):
    """`n` jobs have failed, and about 30 a second try again and fail. Each counts as a job."""
    system.flaky.enqueue_many({"within": n / 30} for _ in range(n))
    workers.finish(n, 60, counter=_retries)


def stale_statistics(system, workers, n, stack):
    """The planner has last seen the table of jobs empty, and now it has `n` of them."""
    statements = {
        "sqlite": ["ANALYZE"],
        "postgres": ["ALTER TABLE fusee_job SET (autovacuum_enabled = off)", "VACUUM ANALYZE"],
        "mysql": ["ALTER TABLE fusee_job STATS_AUTO_RECALC = 0", "ANALYZE TABLE fusee_job"],
    }
    connect = sql.connect if "store" in SETTINGS else sqlite3.connect
    with contextlib.closing(connect(URL)) as connection:
        for statement in statements[SETTINGS.get("store", "sqlite")]:
            connection.cursor().execute(statement)
    _trickle(system, workers)  # so that the node's plans are made for the empty table
    future_jobs(system, workers, n // 2, stack)
    paused_backlog(system, workers, n // 2, stack)


def open_dashboard(system, workers, n, stack):
    """A page that asks again every 2 s, with `n` jobs to count."""
    from bench.measures import dashboard

    def watch():
        while not closed.wait(2):
            ask("/queues")

    future_jobs(system, workers, n, stack)
    ask, closed = stack.enter_context(dashboard.server()), threading.Event()
    ask("/queues")
    stack.callback(closed.set)
    threading.Thread(target=watch).start()


def snapshot(system, workers, n, stack):
    """`n` jobs run, ten at a time, while a transaction is open as that of `pg_dump` is."""
    dump = stack.enter_context(contextlib.closing(sql.connect(URL))).cursor()
    dump.execute(
        "BEGIN" if SETTINGS["store"] == "mysql" else "BEGIN ISOLATION LEVEL REPEATABLE READ"
    )
    dump.execute("SELECT count(*) FROM fusee_job")
    for first in range(0, n, 10):
        system.enqueue_many([job(number) for number in range(first, min(n, first + 10))])
        workers.finish(min(n, first + 10))
    take_runs(n)
