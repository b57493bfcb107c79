"""How soon work starts, and what waiting for it costs."""

import subprocess
import sys
import time

from bench.harness import Failed, Workers, fill, job, percentiles, take_runs

WAITER = """
import sys, time, fusee
for _ in sys.stdin:
    with fusee.lock("bench", wait={wait!r}):
        woke = time.time()
    print(woke, flush=True)
"""


def start(system, idle=0, **settings):
    """From the enqueue call to the job's start, for 100 jobs 30 ms apart; then the idle cost."""
    sent = []

    def jobs():
        for number in range(100):
            sent.append(time.time())
            yield job(number)
            time.sleep(max(0, sent[-1] + 0.03 - time.time()))

    with Workers(system, **settings) as workers:
        workers.warm_up(system)
        time.sleep(0.3)
        system.enqueue(jobs())
        workers.finish(100)
        cost = workers.idle_cost(idle) if idle else {}
    runs = take_runs(100)
    return percentiles(runs[number][0] - at for number, at in enumerate(sent)) | cost


def other_tenant(system, n):
    """From the enqueue call to the start, for 20 other tenants' jobs while one has `n` waiting."""
    for first in range(0, n, 10_000):
        fill(
            system, [job(number) | {"tenant": 0} for number in range(first, min(n, first + 10_000))]
        )
    sent = {}
    with Workers(system) as workers:
        workers.finish(1)
        for tenant in range(1, 21):
            sent[-tenant] = time.time()
            system.enqueue([job(-tenant) | {"tenant": tenant}])
            time.sleep(0.05)
        time.sleep(1)
    runs = take_runs()
    if late := sent.keys() - runs.keys():
        raise Failed(f"{len(late)} tenants' jobs had not started after a second")
    if len(runs) >= n:
        raise Failed("the backlog ran out before the other tenants' jobs were enqueued")
    return percentiles(runs[number][0] - at for number, at in sent.items())


def chain(system, steps=100):
    """From the end of one step to the start of the next."""
    system.enqueue_chain(job(number) for number in range(steps))
    with Workers(system) as workers:
        workers.finish(steps)
    runs = take_runs(steps)
    gaps = [runs[step][0] - runs[step - 1][1] for step in range(1, steps)]
    assert min(gaps) > 0, "a step started before the one that it waits for"
    return percentiles(gaps)


def lock(system):
    """One acquire and release that nobody contends."""
    samples, deadline = [], time.perf_counter() + 1
    while (began := time.perf_counter()) < deadline:
        with system.lock():
            pass
        samples.append(time.perf_counter() - began)
    return {"us": percentiles(samples)["p50_ms"] * 1000}


def handover(system, wait):
    """From a lock's release to the start of the process that was waiting for it."""
    delays = []
    command = [sys.executable, "-c", WAITER.format(wait=wait)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as p:
        for turn in range(31):
            with system.lock():
                p.stdin.write(b"\n")
                time.sleep(0.02 + turn / 1000)  # varied, so as not to fall in step with a poll
                released = time.time()
            delays.append(float(p.stdout.readline()) - released)
    assert min(delays) > 0, "the waiter got a lock that was held"
    return percentiles(delays[1:])  # the first includes the waiter's own start
