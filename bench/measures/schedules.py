"""Many schedules or commands at once."""

import time
from pathlib import Path

from bench.harness import Failed, Workers, percentiles, take_runs
from bench.probe import COMMAND_LOG, ROUNDS


def lateness(system, n, every):
    """n schedules that all fall due at the same instants."""
    due = round(time.time() + 2.5 + n / 1200)  # time to store them all first
    with Workers(system, schedules=n, due=due) as workers:
        time.sleep(due - time.time())
        workers.finish(n * ROUNDS, every * ROUNDS + 10)
    runs = take_runs(n * ROUNDS).items()
    return percentiles(began - due - number // n * every for number, (began, _) in runs)


def idle(system, n):
    """A node whose n schedules are all due tomorrow."""
    with Workers(system, schedules=n, due=round(time.time()) + 86400, every=86400) as workers:
        workers.warm_up(system, 120)
        return workers.idle_cost(8)


def as_data(system, n):
    """The time to add a data schedule among none and among n, and a node's idle cost with n."""

    def median_ms(numbers):
        times = []
        for number in numbers:
            began = time.perf_counter()
            system.add_data_schedule(number)
            times.append(time.perf_counter() - began)
        return percentiles(times)["p50_ms"]

    among_none = median_ms(range(300))
    system.copy_data_schedule(range(300, n))
    among_many = median_ms(range(n, n + 300))
    with Workers(system) as workers:
        workers.warm_up(system)
        return workers.idle_cost(8) | {"first_add_ms": among_none, "add_ms": among_many}


def commands_due(system, n):
    """n commands that fall due at the same instant."""
    due = round(time.time() + 2.5)
    with Workers(system, commands=n, due=due) as workers:
        time.sleep(due - time.time())
        workers.finish(n, counter=lambda: len(_command_lines()))
    starts = _command_starts(n)
    return percentiles(at - due for at in starts) | {"per_s": n / (max(starts) - min(starts))}


def commands_queued(system, n):
    """A backlog of n commands."""
    system.enqueue_commands(n)
    with Workers(system) as workers:
        workers.finish(n, counter=lambda: len(_command_lines()))
    starts = _command_starts(n)
    return {"per_s": n / (max(starts) - min(starts))}


def _command_lines():
    log = Path(COMMAND_LOG)
    return log.read_text().splitlines() if log.exists() else []


def _command_starts(n):
    lines = _command_lines()
    starts = dict(line.split() for line in lines)
    if not len(lines) == len(starts) == n:
        raise Failed(f"{n} commands made {len(lines)} runs of {len(starts)} different ones")
    return [float(at) for at in starts.values()]
