"""What the measurements share: starting workers, and reading back what they ran."""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from bench.probe import FOLDER, LOG, RUN, SETTINGS

BATCH = 1000


class Failed(Exception):
    """The system did not do the work, so there is no figure."""


def job(number):
    body = {"id": number, "kind": "noop", "to": "user@example.com", "tags": ["a", "b"]}
    if size := SETTINGS.get("payload"):
        body["text"] = "x" * size
    return body


def fill(system, jobs):
    batch = SETTINGS.get("batch", BATCH)
    for start in range(0, len(jobs), batch):
        system.enqueue_many(jobs[start : start + batch])


def logged():
    return os.path.getsize(LOG) // RUN.size


def take_runs(expected=None):
    """Job number -> (start, end) since the last call, once each job is seen to have run once."""
    records = list(RUN.iter_unpack(Path(LOG).read_bytes()))
    os.truncate(LOG, 0)
    runs = {number: (began, ended) for number, began, ended in records}
    if len(runs) != len(records):
        raise Failed(f"{len(records) - len(runs)} runs were repeats")
    if expected is not None and runs.keys() != set(range(expected)):
        raise Failed(f"{len(runs)} different jobs ran, not the {expected} that were made")
    return runs


def percentiles(seconds):
    ranked = sorted(seconds)
    ranks = {"p50_ms": 0.5, "p99_ms": 0.99, "max_ms": 1}
    return {name: ranked[math.ceil(len(ranked) * rank) - 1] * 1000 for name, rank in ranks.items()}


def cpu_clock(pid):
    # Linux's id for a process's CPU clock. The counters in /proc move in steps of 10 ms.
    return time.clock_gettime(~pid << 3 | 2)


def cpu_meter(processes):
    """Gives a function that tells the CPU seconds that `processes()` have used since now."""

    def clocks():
        found = {}
        for one in processes():
            with contextlib.suppress(OSError, psutil.NoSuchProcess):  # it has just ended
                found[one.pid] = cpu_clock(one.pid)
        return found

    before = clocks()
    return lambda: sum(clock - before.get(pid, 0) for pid, clock in clocks().items())


def database_processes(workers):
    if "server_pid" not in SETTINGS:  # SQLite's work is done inside the supervisor
        return workers.roots
    server = psutil.Process(SETTINGS["server_pid"])
    return [server, *server.children()]


class Workers:
    """A system's daemon, running for the length of a `with` block."""

    def __init__(self, system, **settings):
        environment = os.environ | {"BENCH_SETTINGS": json.dumps(SETTINGS | settings)}
        command = [sys.executable, "-c", f"import {system.__name__} as system; system.work()"]
        self.log = Path(FOLDER, "workers.log")
        with self.log.open("ab") as log:
            self.roots = [
                psutil.Popen(
                    command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
                for _ in range(SETTINGS.get("copies", 1))
            ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        family = self.family()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        psutil.wait_procs(self.roots, timeout=10)

    def family(self):
        alive = [root for root in self.roots if root.poll() is None]
        return alive + [child for root in alive for child in root.children(recursive=True)]

    def within(self, seconds, condition):
        """Whether the condition came true in time. Looks often: the moment is part of a rate."""
        deadline = time.monotonic() + seconds
        while not condition():
            if any(root.poll() is not None for root in self.roots):
                raise Failed("the daemon exited")
            if time.monotonic() > deadline:
                return False
            time.sleep(0.003)
        return True

    def finish(self, count, seconds=30, counter=logged):
        if not self.within(seconds, lambda: counter() >= count):
            raise Failed(f"only {counter()} of {count} jobs ran in {seconds:.0f} s")

    def warm_up(self, system, seconds=30):
        system.enqueue([job(0)])
        self.finish(1, seconds)
        take_runs(1)

    def idle_cost(self, seconds):
        """CPU and memory of all the daemon's processes together, while it has nothing to do."""
        time.sleep(1)
        spent = cpu_meter(self.family)
        time.sleep(seconds)
        share = spent() / seconds * 100
        return {"cpu_pct": share, "pss_mb": self.memory_mb()}

    def memory_mb(self):
        return sum(member.memory_full_info().pss for member in self.family()) / 2**20
