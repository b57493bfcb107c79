"""The commands and calls that look after a store, timed on one that has seen a busy day."""

import statistics
import time

from bench.measures.dashboard import populate
from bench.measures.startup import command
from bench.probe import URL

COMMANDS = {
    "failures": "failures",
    "report": "report",
    "changes": "changes",
    "hosts": "hosts",
    "resources": "resources",
    "doctor": "doctor",
    "search": "jobs --search nothing",
    "like": "jobs --like FAILED",
    "by-host": "jobs --host nothing",
    "since": "jobs --since 1h --state failed",
    "why-task": "why job",
    "why-schedule": "why s1",
    "signal": "signal paid",
    "edit": "edit s1 --description changed",
    "dry-run": "retry --state failed --since 1h --dry-run",
    "maintenance": "pause --all --for 1s",
}
CALLS = {
    "signal": lambda app: app.signal("paid"),
    "by-host": lambda app: app.jobs(host="nothing"),
    "retry": lambda app: app.retry_jobs("failed", "s1"),
    "cancel": lambda app: app.cancel_jobs("scheduled"),
    "maintenance": lambda app: (app.pause_all(), app.resume_all()),
}


def timings(system, n):
    """With n jobs finished, a tenth as many waiting and a hundredth as many schedules."""
    populate(system, n)
    figures = {}
    for name, words in COMMANDS.items():
        argv = ["fusee", "--db", URL, *words.replace("FAILED", str(n)).split()]
        codes = (0, 1) if name in ("doctor", "report") else (0,)  # 1 says that there is trouble
        figures[f"cli-{name}_ms"] = command(system, argv, 3, codes)["ms"]
    for name, call in CALLS.items():
        samples = []
        for _ in range(5):
            began = time.perf_counter()
            call(system.app)
            samples.append(time.perf_counter() - began)
        figures[f"call-{name}_ms"] = statistics.median(samples) * 1000
    return figures
