"""The dashboard's rows."""

from bench.trial import trial


def web(row):
    for suffix, store in ("", {}), ("-postgres", {"store": "postgres"}):
        pages = trial("fusee_jobs", "dashboard.answers", n=1_000_000, **store)
        yield row(f"web-slowest{suffix}", pages, "slowest_ms", 100)
        yield row(f"web-metrics{suffix}", pages, "metrics_ms", 100)
    watched = trial("fusee_jobs", "dashboard.watched", n=100_000)
    yield row("web-watched", watched, "cpu_pct", 5)
