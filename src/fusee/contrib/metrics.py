"""Prometheus metrics, read from the database, so that one scrape covers every node."""

from collections import Counter
from collections.abc import Iterator

from fusee.errors import UsageError
from fusee.model import states
from fusee.node.membership import is_gone
from fusee.store import backlog, control, owners, schedule_rows
from fusee.store.database import Database
from fusee.store.dialects.base import Session
from fusee.timing.moments import SECOND

try:
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.metrics_core import (
        CounterMetricFamily,
        GaugeMetricFamily,
        Metric,
        SummaryMetricFamily,
    )
    from prometheus_client.registry import Collector
except ImportError:
    raise UsageError("Metrics need prometheus-client: pip install 'fusee[metrics]'.") from None

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_UNFINISHED = ("scheduled", "blocked", "ready", "running")


class FuseeCollector(Collector):
    """For a registry of your own: `REGISTRY.register(FuseeCollector(app.store))`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._app = database.app

    def describe(self) -> list[Metric]:
        return []  # or else registering would open the database

    def collect(self) -> list[Metric]:
        return self._database.read(
            lambda db: [*self._queues(db), *self._tasks(db), *self._schedules(db), self._nodes(db)]
        )

    def _gauge(self, name: str, what: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"fusee_{name}", what, labels=["app", *labels])

    def _queues(self, db: Session) -> Iterator[Metric]:
        app, now = self._app, db.now()
        depth = self._gauge("jobs", "Unfinished jobs.", "queue", "state")
        wait = self._gauge("oldest_wait_seconds", "Since the oldest ready job was due.", "queue")
        pause = self._gauge("queue_paused", "1 while the queue is paused.", "queue")
        counts: Counter[tuple[str, str]] = Counter()
        oldest: dict[str, int] = {}
        for queue, state, jobs, due in backlog.piles(db, app, now):
            counts[queue, states.NAMES[state]] += jobs
            if state == states.READY:
                oldest[queue] = min(due, oldest.get(queue, now))
        paused = control.paused_queues(db, app)
        for queue in sorted({"default", *paused, *(queue for queue, _ in counts)}):
            for name in _UNFINISHED:
                depth.add_metric([app, queue, name], counts[queue, name])
            wait.add_metric([app, queue], (now - oldest.get(queue, now)) / SECOND)
            pause.add_metric([app, queue], queue in paused)
        yield from (depth, wait, pause)

    def _tasks(self, db: Session) -> Iterator[Metric]:
        app, labels = self._app, ["app", "task"]
        outcomes = CounterMetricFamily(
            "fusee_outcomes", "Jobs that ended, and retries.", labels=[*labels, "outcome"]
        )
        ran = SummaryMetricFamily("fusee_run_seconds", "Run time of attempts.", labels=labels)
        late = SummaryMetricFamily(
            "fusee_lateness_seconds", "From an attempt's due time to its start.", labels=labels
        )
        for task, sums in sorted(backlog.totals(db, app).items()):
            for outcome in ("done", "failed", "cancelled", "retried"):
                outcomes.add_metric([app, task, outcome], getattr(sums, outcome))
            attempts = sums.done + sums.failed + sums.retried
            ran.add_metric([app, task], attempts, sums.ran / SECOND)
            late.add_metric([app, task], attempts, sums.waited / SECOND)
        yield from (outcomes, ran, late)

    def _schedules(self, db: Session) -> Iterator[Metric]:
        now = db.now()
        gauges = [
            self._gauge(f"schedule_{name}", what, "schedule")
            for name, what in (
                ("active", "1 while it is on and not halted."),
                ("failures", "Failed runs in a row."),
                ("late_seconds", "Since it was due, if no node has fired it yet."),
                ("last_success_timestamp_seconds", "When a run last succeeded, or 0."),
            )
        ]
        for row in schedule_rows.select(db, "WHERE app = ? AND retired = 0", self._app):
            late = max(0, now - (row.next_run or now))
            values = (row.active, row.failures, late / SECOND, (row.last_success or 0) / SECOND)
            for gauge, value in zip(gauges, values, strict=True):
                gauge.add_metric([self._app, row.name], value)
        yield from gauges

    def _nodes(self, db: Session) -> Metric:
        gauge, now = self._gauge("nodes", "Nodes that are taking turns."), db.now()
        listed = owners.listed(db, self._app)
        alive = sum(node.expires >= now and not is_gone(self._database, node) for node in listed)
        gauge.add_metric([self._app], alive)
        return gauge


def render(database: Database) -> str:
    registry = CollectorRegistry()
    registry.register(FuseeCollector(database))
    return generate_latest(registry).decode()
