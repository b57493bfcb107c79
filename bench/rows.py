"""What is measured, against what, and the target for each."""

from dataclasses import dataclass
from functools import partial

from bench import web_rows
from bench.trial import Trial, trial


@dataclass
class Row:
    """Fusee's figure, held against the best of `others`, or with none against `target` itself."""

    name: str
    ours: Trial
    figure: str
    target: float | None
    others: tuple[Trial, ...] = ()
    their_figure: str | None = None

    @property
    def more_is_better(self):
        return self.figure.endswith(("per_s", "busy_pct"))


def row(name, ours, figure, target, *others, their_figure=None):
    return Row(name, ours, figure, target, others, their_figure or figure)


fusee, honker, huey = (partial(trial, f"{name}_jobs") for name in ("fusee", "honker", "huey"))
pgqueuer = partial(trial, "pgqueuer_jobs", store="postgres")
fusee_pg = partial(fusee, store="postgres")

DRAIN, BULK, ENQUEUE = "throughput.drain", "throughput.bulk", "throughput.enqueue"
START = "latency.start"

plain = fusee(DRAIN, n=100_000)
plain_pg = fusee_pg(DRAIN, n=50_000)
plain_maria = fusee(DRAIN, n=50_000, store="mysql")
resting, honker_resting = fusee(START, idle=9), honker(START, idle=3)


def drains():
    slow_huey = huey("throughput.partial_drain", n=100_000, seconds=3)
    yield row("drain-100k", plain, "per_s", 3, honker(DRAIN, n=100_000))
    yield row("drain-100k-huey", plain, "per_s", 15, slow_huey)
    yield row("drain-10k", fusee(DRAIN, n=10_000), "per_s", 2, honker(DRAIN, n=10_000))
    yield row("drain-postgres", plain_pg, "per_s", 2.5, pgqueuer(DRAIN, n=50_000, copies=2))
    yield row("drain-mariadb", plain_maria, "per_s", 0.6, plain_pg)


def millions():
    sqlite = fusee("throughput.deep_drain", n=1_000_000, then=0.1)
    server = partial(fusee, "throughput.deep_drain", n=1_000_000, then=0.05)
    for suffix, deep, usual in (
        ("", sqlite, plain),
        ("-postgres", server(store="postgres"), plain_pg),
        ("-mariadb", server(store="mysql"), plain_maria),
    ):
        for place in "waiting", "history":
            name = f"million-{place}{suffix}"
            yield row(name, deep, f"{place}_per_s", 0.8, usual, their_figure="per_s")
        yield row(f"million-pruned{suffix}", deep, "pruning_max_ms", 50)


def enqueues():
    n = 10_000
    peers = honker(BULK, n=n), trial("taskito_jobs", BULK, n=n)
    yield row("bulk-sqlite", fusee(BULK, n=n), "per_s", 6, *peers)
    yield row("bulk-postgres", fusee_pg(BULK, n=n), "per_s", 4, pgqueuer(BULK, n=n))
    yield row("single-sqlite", fusee(ENQUEUE), "per_s", 1.1, huey(ENQUEUE))
    unsynced = fusee(ENQUEUE, durability="process")
    yield row("single-unsynced", unsynced, "per_s", 1.5, honker(ENQUEUE))
    yield row("single-postgres", fusee_pg(ENQUEUE), "per_s", 1.4, pgqueuer(ENQUEUE))
    yield row("16-threads", fusee(ENQUEUE, threads=16), "per_s", 2, huey(ENQUEUE, threads=16))


def latencies():
    yield row("start-sqlite", resting, "p50_ms", 0.9, honker_resting)
    yield row("start-postgres", fusee_pg(START), "p50_ms", 0.5, pgqueuer(START))


def schedules():
    for label, n, every in ("1k", 1000, 2), ("10k", 10_000, 7):
        ours, theirs = (
            trial(system, "schedules.lateness", n=n, every=every)
            for system in ("fusee_jobs", "apscheduler_jobs")
        )
        yield row(f"due-{label}", ours, "p99_ms", 0.2, theirs)
    bare = trial("bare_jobs", "schedules.commands_due", n=100)
    yield row("due-100-commands", fusee("schedules.commands_due", n=100), "p99_ms", 1.25, bare)
    yield row("idle-100k-schedules", fusee("schedules.idle", n=100_000), "cpu_pct", 0.2)
    for suffix, on_store in ("", fusee), ("-postgres", fusee_pg):
        as_data = on_store("schedules.as_data", n=100_000)
        yield row(f"data-schedules-idle{suffix}", as_data, "cpu_pct", 0.2)
        # A tenth is allowed for noise, since both medians are mostly one sync of the disk.
        name = f"data-schedules-add{suffix}"
        yield row(name, as_data, "add_ms", 1.1, as_data, their_figure="first_add_ms")


def busy():
    sleeping = partial(fusee, DRAIN, shape="sleeping")
    for ms in 1, 10, 100:
        yield row(f"busy-{ms}ms", sleeping(n=4000 // ms, ms=ms), "busy_pct", 95)
    yield row("busy-mixed", sleeping(n=3000, ms=1, rare_ms=100), "busy_pct", 95)


def features():
    yield row("unique", fusee(DRAIN, n=100_000, shape="unique"), "per_s", 0.5, plain)
    # The job that holds the key takes a worker, so there is one more.
    blocked = fusee("throughput.blocked_drain", n=100_000, shape="blocked", workers=3)
    yield row("blocked-key", blocked, "per_s", 0.9, plain)
    yield row("async-10k", fusee(DRAIN, n=10_000, shape="awaiting", ms=100), "seconds", 3)
    yield row("chain-step", fusee("latency.chain"), "p50_ms", 10)


def flow():
    for suffix, system, n, usual in (
        ("", fusee, 100_000, plain),
        ("-postgres", fusee_pg, 50_000, plain_pg),
    ):
        for shape in "limit", "ordered", "fair", "debounce":
            for label, keys in ("1", 1), ("1k", 1000), ("100k", 100_000):
                # With one key, these two allow one job for each commit.
                jobs = 1000 if keys == 1 and shape in ("limit", "ordered") else max(n, keys)
                ours = system(DRAIN, n=jobs, shape=shape, keys=keys)
                if shape == "debounce" and keys == 1:  # The calls of one batch would merge.
                    ours = system(DRAIN, n=20_000, shape=shape, keys=keys, batch=1)
                target = 0.6 if (shape, keys) == ("limit", 1000) else 0.5
                yield row(f"{shape}-{label}{suffix}", ours, "per_s", target, usual)
        wide = system(DRAIN, n=n, shape="resource", limit=10_000)
        yield row(f"resource{suffix}", wide, "per_s", 0.5, usual)
        narrow = system(DRAIN, n=10_000, shape="resource", limit=5)
        yield row(f"resource-5{suffix}", narrow, "per_s", None, usual)
        tenants = system("latency.other_tenant", n=1_000_000, shape="fair")
        yield row(f"other-tenant{suffix}", tenants, "p99_ms", 100)


def threads():
    waiting = {"measure": "throughput.waiting", "n": 5000, "ms": 100}
    ours = fusee(**waiting, shape="threaded", workers=None)
    dramatiq = trial("dramatiq_jobs", **waiting, store="redis", threads=128)
    yield row("threaded", ours, "per_s", 2, dramatiq)
    yield row("threaded-memory", ours, "pss_mb", 100)


def durable():
    ours, dbos = partial(trial, "fusee_steps"), partial(trial, "dbos_steps")
    ours_pg = partial(ours, store="postgres")
    absurd = partial(trial, "absurd_steps", store="postgres")
    many, long, signal, n = "steps.many", "steps.long", "steps.signal", 1000
    # Eight functions at a time, as in Absurd's eight copies and in each of DBOS's two.
    yield row(
        "steps-postgres",
        ours_pg(many, n=n, workers=8),
        "steps_per_s",
        2,
        absurd(many, n=n, copies=8),
    )
    yield row(
        "steps-sqlite", ours(many, n=n, workers=8), "steps_per_s", 8, dbos(many, n=n, copies=2)
    )
    yield row("steps-long", ours_pg(long, n=n), "step_ms", 0.5, absurd(long, n=n))
    on_postgres = absurd(signal, n=50), dbos(signal, n=50, waits=True, store="postgres")
    yield row("signal-postgres", ours_pg(signal, n=50), "p50_ms", 0.5, *on_postgres)
    yield row("signal-sqlite", ours(signal, n=50), "p50_ms", 0.5, dbos(signal, n=50, waits=True))
    # The targets allow for noise, which is large in so small a share of a core.
    waiting = ours("steps.waiting", n=100_000, threaded=True)  # threads fill it sooner
    yield row("waiting-memory", waiting, "pss_mb", 1.05, waiting, their_figure="empty_pss_mb")
    yield row("waiting-cpu", waiting, "cpu_pct", 1.25, waiting, their_figure="empty_cpu_pct")
    for suffix, on_store in ("", ours), ("-postgres", ours_pg):
        forward = partial(on_store, "steps.forward", n=3000)
        yield row(f"enqueue-in-job{suffix}", forward(), "per_s", None, forward(own_connection=True))


def php():
    ours = partial(trial, "fusee_php", DRAIN, n=5000)
    laravel = trial("laravel_jobs", DRAIN, n=5000, store="redis", copies=2)
    yield row("php-bare", ours(), "per_s", 4, laravel)
    yield row("php-laravel", ours(shape="laravel"), "per_s", 2, laravel)


def services():
    measure = {"measure": "throughput.in_transactions", "tasks": 50}
    ours = trial("fusee_asyncpg", store="postgres", **measure)
    yield row("asyncpg-50-tasks", ours, "per_s", 1, pgqueuer(**measure))
    for shape in "pydantic", "meta":
        yield row(f"drain-{shape}", fusee(DRAIN, n=100_000, shape=shape), "per_s", 0.7, plain)


def batches():
    """With 100,000 keys, each item is a batch of its own."""
    for label, keys in ("1", 1), ("1k", 1000), ("100k", 100_000):
        drain = partial(fusee, DRAIN, n=100_000, shape="batch", keys=keys)
        yield row(f"batch-{label}", drain(), "per_s", 1, plain)
        yield row(f"batch-{label}-postgres", drain(store="postgres"), "per_s", 1, plain_pg)


def program(name, *argv):
    return trial(name, "startup.command", argv=argv)


def locks():
    ours = partial(trial, "fusee_locks")
    filelock = trial("filelock_locks", "latency.lock")
    yield row("lock", ours("latency.lock"), "us", 0.25, filelock)
    yield row("lock-handover", ours("latency.handover", wait=True), "p50_ms", 5)
    yield row("lock-handover-timed", ours("latency.handover", wait=60), "p50_ms", 5)
    wrapped = program("fusee", "fusee", "lock", "bench", "--", "true")
    yield row("lock-command", wrapped, "ms", 4, program("python", "python", "-c", "pass"))


def costs():
    yield row("idle-cpu", resting, "cpu_pct", 0.2)
    yield row("idle-cpu-honker", resting, "cpu_pct", 0.1, honker_resting)
    yield row("idle-memory", resting, "pss_mb", 40)
    ours = program("fusee", "python", "-c", "import fusee; fusee.App")
    yield row("import", ours, "ms", 0.6, program("huey", "python", "-c", "import huey"))


def wide():
    """Anything under half the plain rate is suspect, unless it plainly does far more work."""
    drain = partial(fusee, DRAIN, n=30_000)
    variants = {
        "payload-100b": drain(payload=30),  # on top of the usual job's 70 bytes
        "payload-1kb": drain(payload=1000),
        "results": drain(shape="result"),
        "typed": drain(shape="typed"),
        "100-queues": drain(queues=100),
        "1000-tasks": drain(tasks=1000),
        "priorities": drain(priorities=10),
        "printing": drain(shape="printing"),
        "async-noop": drain(shape="awaiting", ms=0),
        "retry-storm": drain(shape="failing", runs_each=2),
        "with-producer": drain(producer=True),
        "slow-disk": drain(sync_ms=5),
    }
    for name, variant in variants.items():
        target = 0.6 if name in ("printing", "async-noop", "retry-storm") else 0.5
        yield row(name, variant, "per_s", target, drain())
    yield row("payload-10kb", drain(payload=10_000, n=5000), "per_s", None, drain())
    yield row("payload-500kb", drain(payload=500_000, n=200, batch=10), "per_s", None, drain())
    near = drain(store="postgres")
    yield row("database-2ms-away", drain(store="postgres", away_ms=2), "per_s", 0.5, near)
    commands = fusee("schedules.commands_queued", n=500, shape="command")
    bare = trial("bare_jobs", "schedules.commands_due", n=500)
    yield row("commands", commands, "per_s", 0.5, bare)


def cliffs():
    """A job beside something that should make no difference to it, against one that is alone."""
    obstacles = {
        "unserved_queues": {"n": 500, "served": ["default"]},
        "paused_queues": {"n": 500},
        "paused_backlog": {"n": 50_000, "shape": "limit", "keys": 1, "limit": 5},
        "future_jobs": {"n": 200_000},
        "blocked_jobs": {"n": 100_000, "shape": "blocked", "workers": 3},
        "dependent_jobs": {"n": 50_000},
        "expiring_jobs": {"n": 200_000},
        "expired_jobs": {"n": 50_000, "served": ["default"]},
        "retrying_jobs": {"n": 10_000},
        "stale_statistics": {"n": 100_000},
        "open_dashboard": {"n": 50_000},
    }
    stores = {"": fusee, "-postgres": fusee_pg, "-mariadb": partial(fusee, store="mysql")}
    trials = {}
    for suffix, on_store in stores.items():
        for obstacle, settings in obstacles.items():
            name = obstacle.replace("_", "-") + suffix
            trials[name] = on_store("cliffs.beside", obstacle=obstacle, **settings)
        trials[f"pruning{suffix}"] = on_store("cliffs.pruning", n=200_000)
        if suffix:
            trials[f"snapshot{suffix}"] = on_store("cliffs.beside", obstacle="snapshot", n=30_000)
            ours = on_store("cliffs.backlog_beside_snapshot", n=30_000)
            name = f"snapshot-backlog{suffix}-cpu"
            yield row(name, ours, "cpu_ms", 2, ours, their_figure="alone_cpu_ms")
    for name, ours in trials.items():
        yield row(name, ours, "p50_ms", 2, ours, their_figure="alone_p50_ms")
        yield row(f"{name}-cpu", ours, "cpu_ms", 2, ours, their_figure="alone_cpu_ms")
    for suffix, on_store in stores.items():
        many, one = on_store("cliffs.alone", tasks=10_000), on_store("cliffs.alone")
        yield row(f"10k-tasks{suffix}", many, "p50_ms", 2, one)
        yield row(f"10k-tasks{suffix}-cpu", many, "cpu_ms", 2, one)


def capacity():
    for store in {}, {"store": "postgres"}, {"store": "mysql"}:
        costs, suffix = partial(fusee, "capacity.costs", **store), store.get("store", "sqlite")
        turns = costs(n=2000, shape="alone", workers=1, idle=5)
        yield row(f"turn-{suffix}", turns, "cpu_us", None)
        yield row(f"turn-wall-{suffix}", turns, "wall_us", None)
        yield row(f"job-{suffix}", costs(n=50_000), "cpu_us", None)
        yield row(f"idle-node-{suffix}", turns, "cpu_pct", None)


def nodes():
    """Each node has two workers, and each job waits 200 ms, so that two cores can run 64 nodes."""
    for suffix, store in ("postgres", "postgres"), ("mariadb", "mysql"):
        cluster = partial(fusee, "scale.nodes", store=store, shape="sleeping", ms=200, workers=2)
        for count in 4, 16, 64:
            ours, name = cluster(copies=count), f"{count}-nodes-{suffix}"
            yield row(name, ours, "per_s", None)
            yield row(f"{name}-machine", ours, "machine_pct", None)
            yield row(f"{name}-cpu", ours, "database_us", None)
            yield row(f"{name}-idle", ours, "idle_pct", None)
            yield row(f"{name}-start", ours, "p50_ms", None)
            if store == "postgres":  # MariaDB has no way to wake a node.
                yield row(f"{name}-woken", ours, "woken", 3)
            yield row(f"{name}-killed", ours, "recovery_s", 5)


def steady():
    for suffix, on_store in ("", fusee), ("-postgres", fusee_pg):
        ours = on_store("scale.steady", n=10_000_000)
        for name, figure in ("memory", "pss_mb"), ("disk", "disk_mb"), ("latency", "p50_ms"):
            early = f"early_{figure}"
            yield row(f"steady-{name}{suffix}", ours, figure, 1.25, ours, their_figure=early)


def listings():
    """A command on a store with a million jobs, against one that is all but empty."""
    huge, small = (fusee("startup.listings", n=n) for n in (1_000_000, 10))
    lists = "status", "jobs", "queues", "nodes", "locks", "health"
    for name in *lists, "show", "logs", "why", "enqueue", "retry", "cancel", "pause", "resume":
        yield row(f"cli-{name}", huge, f"{name}_ms", 2, small)


def upkeep():
    """The same for the commands that look after a store. A call in Python has a time of its own."""
    commands = "failures", "report", "changes", "hosts", "resources", "doctor", "search", "like"
    commands += "by-host", "since", "why-task", "why-schedule", "signal", "edit", "dry-run"
    for suffix, on_store in ("", fusee), ("-postgres", fusee_pg):
        huge, small = (on_store("upkeep.timings", n=n) for n in (1_000_000, 100))
        for name in *commands, "maintenance":
            yield row(f"cli-{name}{suffix}", huge, f"cli-{name}_ms", 2, small)
        for name in "signal", "by-host", "retry", "cancel", "maintenance":
            yield row(f"call-{name}{suffix}", huge, f"call-{name}_ms", 100)


def web():
    return web_rows.web(row)


USUAL = (
    drains,
    millions,
    enqueues,
    latencies,
    schedules,
    busy,
    features,
    flow,
    threads,
    batches,
    durable,
    php,
    services,
    locks,
    costs,
)
GROUPS = {
    group.__name__: list(group())
    for group in (*USUAL, wide, cliffs, capacity, nodes, steady, listings, upkeep, web)
}
DEFAULT = [group.__name__ for group in USUAL]
