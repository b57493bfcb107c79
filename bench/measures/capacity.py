"""What a node, a turn and a job cost the database, from which its capacity follows."""

import time

from bench.harness import Workers, cpu_meter, database_processes, fill, job, take_runs


def costs(system, n, idle=0):
    """For each of n jobs, from its claim to its place in the history; then for an idle second."""
    system.app.pause()
    fill(system, [job(number) for number in range(n)])
    with Workers(system) as workers:
        system.task.using(queue="warm").enqueue(job(0))
        workers.finish(1)
        take_runs(1)
        spent, began = cpu_meter(lambda: database_processes(workers)), time.monotonic()
        system.app.resume()
        workers.finish(n)
        figures = {"cpu_us": spent() / n * 1e6, "wall_us": (time.monotonic() - began) / n * 1e6}
        if idle:
            time.sleep(5)  # until it polls at its slowest
            spent = cpu_meter(lambda: database_processes(workers))
            time.sleep(idle)
            figures["cpu_pct"] = spent() / idle * 100
    take_runs(n)
    return figures
