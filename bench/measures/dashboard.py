"""How fast the dashboard answers on a huge store, and what an open page costs."""

import contextlib
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import time

from bench.harness import Failed, cpu_clock, fill, job
from bench.probe import URL
from fusee.model import states
from fusee.node import inline
from fusee.store import measures
from fusee.store.database import Database
from fusee.store.tallies import Sample

STORE = Database(URL, patience=600)

PAGES = (
    *("/", "/?range=24h", "/schedules", "/schedules?status=ERROR", "/schedules?q=nothing"),
    *("/schedule?name=s1", "/timeline", "/queues", "/nodes", "/locks", "/jobs", "/jobs/LAST"),
    *(f"/jobs?state={state}" for state in ("done", "failed", "ready", "retrying", "blocked")),
    *(
        "/failures",
        "/tasks",
        "/tasks?q=nothing",
        "/task?name=job&period=week",
        "/changes",
        "/resources",
    ),
    *("/enqueue?from=LAST", "/confirm?do=retry-all&state=failed", "/jobs?like=FAILED"),
    *("/jobs?q=%C3%B8", "/jobs?host=nothing", "/timeline?day=2"),
    *("/jobs?q=nothing", "/jobs?queue=nothing", "/jobs?task=s1", "/jobs?state=failed&task=s1"),
)
CALLS = (
    *("/api/jobs", "/api/jobs?q=nothing", "/api/jobs/LAST", "/api/schedules", "/api/schedules/s1"),
    *("/api/queues", "/api/health", "/metrics", "/healthz"),
    *("/api/overview", "/api/timeline", "/api/failures", "/api/tasks/job", "/api/hosts"),
)
WRITES = {
    "/api/jobs": {"task": "s1", "idempotency_key": "once"},
    "/api/schedules/s1/on": {},
    "/api/jobs/retry": {"state": "failed"},
}


def populate(system, n):
    """n finished jobs, a tenth as many waiting and a hundredth as many schedules, over a day."""
    app, count = system.app, max(3, n // 100)
    for i in range(count):
        when = {"cron": f"{i % 60} */{i % 5 + 1} * * *"} if i % 2 else {"every": i % 600 + 10}
        app.command(f"s{i}", "true", **when)
    inline.declare(app.registry, app.store)
    fill(system, [job(number) for number in range(n // 10)])
    STORE.transact(lambda db: _history(db, n, count))
    if STORE.dialect.is_server:  # autovacuum would have by now
        STORE.read(lambda db: db.execute("VACUUM ANALYZE"))


def _history(db, n, count):
    now, digits = db.now(), " UNION ALL ".join(f"SELECT {d} AS d" for d in range(10))
    places = range(len(str(n - 1)))
    number = " + ".join(f"t{p}.d * {10**p}" for p in places)
    tables = ", ".join(f"({digits}) t{p}" for p in places)
    at, wide = f"{now} - ({n} - i) * {86_400_000_000 // n}", "CAST(0 AS BIGINT)"
    db.execute(
        "INSERT INTO fusee_history (id, app, task, queue, state, created, attempt, started, "
        "finished, args, error, end_reason, owner) "
        f"SELECT i + {n}, 'default', CASE WHEN i / 2 * 2 = i THEN 'job' ELSE "
        f"'s' || ((i - i / {count * 2} * {count * 2}) / 2) END, 'default', "
        f"CASE WHEN i / 100 * 100 = i THEN 7 ELSE 6 END, {at}, 1, {at}, {at} + 5000, ?, "
        "CASE WHEN i / 100 * 100 = i THEN 'OSError: no file for order ' || i END, "
        "CASE WHEN i / 100 * 100 = i THEN 20 ELSE 1 END, 1 "
        f"FROM (SELECT {wide} + {number} AS i FROM {tables}) t WHERE i < {n} ORDER BY i",
        json.dumps({"job": job(1)}),
    )
    minute, each = now // 60_000_000, n // 1440 // 5
    rows = [(minute - m, f"queue{q}", each, 1) for m in range(1440) for q in range(5)]
    rows += [(-1, "", n - n // 100, n // 100), *((0, f"s{i}", 50, 0) for i in range(count))]
    db.insert("fusee_tally", ["minute", "name", "done", "failed"], rows, shared={"app": "default"})
    unsaved = measures.Unsaved()
    times = [Sample("job", states.DONE, 1, 100 + n**3, 100 + n**3) for n in range(300)]
    for hour in range(7 * 24):
        unsaved.count(times, now - hour * 3_600_000_000)
    while unsaved:
        unsaved.save_some(db, "default")
        unsaved.forget_saved()
    sql = "UPDATE fusee_schedule SET last_run = ?, last_end = ? + id * 1000"
    db.execute(sql, now - 60_000_000, now - 60_000_000)


def _backends():
    sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND client_port > 0"
    return STORE.read(lambda db: db.column(sql)) if STORE.dialect.name == "postgres" else []


def _cpu(pids):
    return sum(map(cpu_clock, pids))


@contextlib.contextmanager
def server():
    """Gives a function that makes one request, and tells its wall and CPU milliseconds."""
    command = [sys.executable, "-m", "fusee", "--db", URL, "web", "0"]
    environment = os.environ | {"FUSEE_WEB_TOKEN": "bench"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        address = re.search(r"//([^/]+)", process.stdout.readline())[1]

        def ask(path, body=None):
            pids = [process.pid, *_backends()]
            with contextlib.closing(http.client.HTTPConnection(address)) as link:
                began, spent = time.perf_counter(), _cpu(pids)
                method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
                link.request(method, path, data, {"Authorization": "Bearer bench"})
                answer = link.getresponse()
                text = answer.read()
            if answer.status >= 300:
                raise Failed(f"{path} gave {answer.status}: {text[-300:]}")
            return (time.perf_counter() - began) * 1000, (_cpu(pids) - spent) * 1000

        try:
            ask("/healthz")
            yield ask
        finally:
            process.kill()


def answers(system, n):
    """Each request three times, with the shared summaries thrown away before each."""
    populate(system, n)
    figures = {}
    with server() as ask:
        for path, body in (*((path, None) for path in PAGES + CALLS), *WRITES.items()):
            samples = []
            for _ in range(3):
                ask("/api/queues/none/resume", {})  # a write empties the cache
                samples.append(
                    ask(path.replace("LAST", str(n // 10)).replace("FAILED", str(n)), body)
                )
            name = path if body is None else f"POST {path}"
            figures[name] = [round(statistics.median(one), 1) for one in zip(*samples, strict=True)]
    scrape = figures.pop("/metrics")  # over 100,000 lines here, so it has a row of its own
    wall, cpu = map(max, zip(*figures.values(), strict=True))
    slowest = {"slowest_ms": wall, "slowest_cpu_ms": cpu}
    return slowest | {"metrics_ms": scrape[0], "metrics_cpu_ms": scrape[1], "each": figures}


def watched(system, n, seconds=12):
    """The share of one core that the dearest open page takes, at the pace of its script.

    Its reads take no lock that the queue needs, so this bounds what it can take from the queue.
    """
    populate(system, n * 10)
    shares = {}
    with server() as ask:
        for path, every in ("/", 3), ("/schedules", 2), ("/jobs", 2), ("/queues", 2):
            ask(path)
            began, spent = time.monotonic(), 0.0
            while time.monotonic() < began + seconds:
                spent += (cpu := ask(path)[1])
                time.sleep(max(every, cpu * 50 / 1000))
            shares[path] = spent / 10 / (time.monotonic() - began)
    return {"cpu_pct": max(shares.values()), "each": shares}
