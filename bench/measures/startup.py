"""The wall time of whole commands."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench.harness import fill, job
from bench.measures.throughput import drain
from bench.probe import URL

COMMANDS = (
    *("status", "jobs", "queues", "nodes", "locks", "health", "show LAST", "logs LAST", "why LAST"),
    *("enqueue job [{}]", "retry --task job", "cancel --state running"),
    *("pause default", "resume default"),
)


def command(_, argv, times=15, codes=(0,)):
    """The median over several runs of a program in this environment, after one to warm caches."""
    argv = [Path(sys.executable).with_name(argv[0]), *argv[1:]]
    samples = []
    for _ in range(times + 1):
        began = time.perf_counter()
        done = subprocess.run(argv, capture_output=True, text=True)
        samples.append(time.perf_counter() - began)
        assert done.returncode in codes, f"{argv} exited {done.returncode}: {done.stderr}"
    return {"ms": statistics.median(samples[1:]) * 1000}


def listings(system, n):
    """Each command, with n jobs finished and a tenth as many waiting."""
    drain(system, n, seconds=180)
    fill(system, [job(number) for number in range(n // 10)])
    figures = {}
    for words in COMMANDS:
        name, argv = (
            words.split()[0],
            ["fusee", "--db", URL, *words.replace("LAST", str(n)).split()],
        )
        codes = (0, 1) if name == "health" else (0,)  # no node is alive
        figures[f"{name}_ms"] = command(system, argv, 3, codes)["ms"]
    return figures
