"""Many nodes on one server, and one node under a long steady load."""

import contextlib
import os
import signal
import statistics
import time

import psutil
from support.sql import query

from bench.harness import (
    Failed,
    Workers,
    cpu_clock,
    database_processes,
    fill,
    job,
    percentiles,
    take_runs,
)
from bench.probe import LOG, RUN, SETTINGS, URL

TRICKLE = 30  # jobs


def nodes(system, copies, workers, ms, seconds=4):
    """`copies` nodes with jobs that wait: at rest, with single jobs, under load, and killed."""
    slots = copies * workers
    count = slots * round(seconds * 1000 / ms)
    with Workers(system) as cluster:
        # The first backlog waits for every node, and has each start all its workers.
        cluster.finish(copies, 30 + 3 * copies, counter=lambda: _ready_nodes(cluster))
        _drain(system, cluster, slots * 1500 // ms)
        time.sleep(2)
        figures = _at_rest(cluster) | _single_jobs(system, cluster)
        spent = _server_meter(cluster)
        psutil.cpu_percent()
        runs = _drain(system, cluster, count)
        figures["machine_pct"] = psutil.cpu_percent()
        figures["per_s"] = _steady_rate(runs.values())
        figures["database_us"] = spent() / count * 1e6
        return figures | _kill_a_quarter(system, cluster, count // 2)


def _server_meter(cluster):
    """Like `cpu_meter`, with the connections that have ended meanwhile."""

    def total():
        server, *backends = database_processes(cluster)
        ended = server.cpu_times()
        seconds = cpu_clock(server.pid) + ended.children_user + ended.children_system
        for backend in backends:
            with contextlib.suppress(OSError):
                seconds += cpu_clock(backend.pid)
        return seconds

    before = total()
    return lambda: total() - before


def _ready_nodes(cluster):
    return cluster.log.read_text().count(" is ready: ")


def _drain(system, cluster, count):
    fill(system, [job(number) for number in range(count)])
    cluster.finish(count, 60)
    return take_runs(count)


def _steady_rate(runs):
    """Without the first and the last tenth, in which the nodes are starting or running dry."""
    starts = sorted(start for start, _ in runs)
    first, last = starts[len(starts) // 10], starts[-len(starts) // 10]
    shares = (max(0, min(end, last) - max(start, first)) / (end - start) for start, end in runs)
    return sum(shares) / (last - first)


def _at_rest(cluster, seconds=2):
    spent = _server_meter(cluster)
    time.sleep(seconds)
    return {"idle_pct": spent() / seconds * 100}


def _single_jobs(system, cluster):
    """How many supervisors wake within 15 ms of an enqueue, beyond those that do so anyway."""

    def woken(action):
        before = [root.num_ctx_switches().voluntary for root in cluster.roots]
        action()
        time.sleep(0.015)
        after = [root.num_ctx_switches().voluntary for root in cluster.roots]
        return sum(new > old for old, new in zip(before, after, strict=True))

    def enqueue():
        sent.append(time.time())
        system.enqueue([job(len(sent) - 1)])

    sent, extra = [], []
    for number in range(TRICKLE):
        anyway = woken(lambda: None)
        extra.append(woken(enqueue) - anyway)
        cluster.finish(number + 1)
        time.sleep(0.02)
    runs = take_runs(TRICKLE)
    figures = percentiles(runs[number][0] - at for number, at in enumerate(sent))
    return figures | {"woken": statistics.mean(extra)}


def _kill_a_quarter(system, cluster, count):
    """From the kill until the survivors have taken back the jobs of every dead node."""
    fill(system, [job(number) for number in range(count)])
    cluster.finish(count // 3)
    dead = cluster.roots[: len(cluster.roots) // 4]
    del cluster.roots[: len(dead)]
    killed = time.monotonic()
    for root in dead:
        root.send_signal(signal.SIGKILL)
    psutil.wait_procs(dead)
    cluster.finish(len(dead), 60, counter=lambda: cluster.log.read_text().count("were taken back"))
    seconds = time.monotonic() - killed
    cluster.finish(count, 60)
    if not cluster.within(30, lambda: not system.unfinished(1)):
        raise Failed("jobs were left unfinished")
    with open(LOG, "rb") as log:
        ran = [number for number, _, _ in RUN.iter_unpack(log.read())]
    if set(ran) != set(range(count)) or system.app.jobs(state="failed", limit=1):
        raise Failed(f"{len(set(ran))} of {count} jobs were done")
    return {"recovery_s": seconds, "repeats": len(ran) - count}


def steady(system, n, batch=1000, parts=10):
    """`n` jobs, with a bounded backlog. It compares the last tenth of them with the third.

    The history keeps a tenth, so by then as much is pruned as is added.
    """
    size, figures = n // parts, []
    with Workers(system, keep_rows=size) as node:
        node.warm_up(system)
        for _ in range(parts):
            sent, began = [], time.monotonic()
            for first in range(0, size, batch):
                node.finish(first - 4 * batch, 600)
                sent.append(time.time())
                system.enqueue_many([job(one) for one in range(first, min(size, first + batch))])
            node.finish(size, 600)
            rate, runs = size / (time.monotonic() - began), take_runs(size)
            waits = percentiles(runs[index * batch][0] - at for index, at in enumerate(sent))
            figures.append(waits | {"per_s": rate, "pss_mb": node.memory_mb(), "disk_mb": _disk()})
    return (
        figures[-1] | {f"early_{name}": one for name, one in figures[2].items()} | {"all": figures}
    )


def _disk():
    if "store" not in SETTINGS:
        return sum(os.path.getsize(URL + suffix) for suffix in ("", "-wal")) / 2**20
    return query(URL, "SELECT pg_database_size(current_database())")[0][0] / 2**20
