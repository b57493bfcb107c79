"""Durable functions: their steps, their signals, and what they cost while they wait.

A system gives `start_steps(first, count)`, `start_waiters(count)`, `signal(number)`, and
`has_work()`, which is false once every function has ended or waits.
"""

import random
import time

from bench.harness import Failed, Workers, logged, percentiles, take_runs


def _settle(workers, system, seconds=10):
    if not workers.within(seconds, lambda: not system.has_work()):
        raise Failed(f"the store still shows unfinished work after {seconds} s")


def _seconds_for(system, count):
    """From the first record until the store shows that all is done."""
    with Workers(system) as workers:
        workers.finish(count, 120)
        _settle(workers, system)
        settled = time.time()
    return settled - min(began for began, _ in take_runs(count).values())


def many(system, n, steps=10):
    for function in range(n):
        system.start_steps(function * steps, steps)
    return {"steps_per_s": n * steps / _seconds_for(system, n * steps)}


def long(system, n):
    system.start_steps(0, n)
    return {"step_ms": _seconds_for(system, n) / n * 1000}


def forward(system, n):
    """Jobs that each enqueue one other job, and so wait for one commit."""
    system.start_forwarders(n)
    return {"per_s": n / _seconds_for(system, n)}


def signal(system, n):
    """From before the send to the line after the wait, for one waiting function at a time."""
    system.start_waiters(n)
    sent, pause = [], random.Random(1)
    with Workers(system) as workers:
        _settle(workers, system, 60)
        time.sleep(1)
        for number in range(n):
            time.sleep(pause.uniform(0.02, 0.05))  # out of step with any polling
            sent.append(time.time())
            system.signal(number)
            time.sleep(0.02)  # so that looking for the record takes no core from the work
            workers.finish(number + 1)
    runs = take_runs(n)
    return percentiles(runs[number][0] - at for number, at in enumerate(sent))


def waiting(system, n, idle=6):
    """An idle node's cost with no job, and with n that wait for signals."""
    figures = {}
    for prefix, count in ("empty_", 1), ("", n):
        system.start_waiters(count)
        with Workers(system) as workers:
            _settle(workers, system, 600)
        with Workers(system) as workers:  # a fresh node, whose heap has not been stretched
            time.sleep(2)
            figures |= {prefix + key: cost for key, cost in workers.idle_cost(idle).items()}
            if logged():
                raise Failed("a function went on without its signal")
            if not prefix:
                system.signal(n - 1)
                workers.finish(1)
    return figures
