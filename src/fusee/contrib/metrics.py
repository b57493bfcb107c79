"""Prometheus metrics, read from the database, so that one scrape covers every node.

The text is written here: with 10,000 schedules, prometheus-client takes several times as long.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from fusee.admin.listings import queues
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.jobs.gates import parsed_rate
from fusee.model.schedules.plans import ON
from fusee.node.cluster.membership import is_gone
from fusee.store import nodes
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import queue_queries, resource_queries
from fusee.store.queries.live_nodes import is_stuck
from fusee.timing.moments import SECOND

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_UNFINISHED = ("scheduled", "blocked", "ready", "running")
_OUTCOMES = ("done", "failed", "cancelled", "retried")


def render(database: Database) -> str:
    def write(db: Session) -> str:
        app = database.app
        parts = (
            _queues(db, app),
            _tasks(db, app),
            _schedules(db, app),
            _resources(db, app),
            _nodes(db, database),
        )
        return "".join([text for part in parts for text in part])

    return database.read(write)


class FuseeCollector:
    """For a registry of your own: `REGISTRY.register(FuseeCollector(app.store))`."""

    def __init__(self, database: Database) -> None:
        try:
            from prometheus_client.parser import text_string_to_metric_families
        except ImportError:
            raise UsageError(
                "This needs prometheus-client: pip install 'fusee[metrics]'."
            ) from None
        self._database = database
        self._parse = text_string_to_metric_families

    def describe(self) -> list[Any]:
        return []  # Without this method, registering would open the database.

    def collect(self) -> list[Any]:
        return list(self._parse(render(self._database)))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _header(name: str, kind: str, description: str) -> str:
    return f"# HELP fusee_{name} {description}\n# TYPE fusee_{name} {kind}\n"


def _samples(name: str, values: Iterable[tuple[str, float]]) -> str:
    return "".join([f"fusee_{name}{{{labels}}} {value}\n" for labels, value in values])


def _gauge(name: str, description: str, values: Iterable[tuple[str, float]]) -> str:
    return _header(name, "gauge", description) + _samples(name, values)


def _queues(db: Session, app: str) -> Iterator[str]:
    now, found = db.now(), queues.read_by_name(db, app)
    depths, waits, pauses = [], [], []
    for name in sorted({opts.default("queue"), *found}):
        queue, labels = found[name], f"app={_quoted(app)},queue={_quoted(name)}"
        depths += [(f'{labels},state="{state}"', queue[state]) for state in _UNFINISHED]
        waits.append((labels, max(0, now - (queue["waiting_since"] or now)) / SECOND))
        pauses.append((labels, int(queue["paused"])))
    yield _gauge("jobs", "Unfinished jobs.", depths)
    yield _gauge("oldest_wait_seconds", "Since the oldest ready job was due.", waits)
    yield _gauge("queue_paused", "1 while the queue is paused.", pauses)


def _tasks(db: Session, app: str) -> Iterator[str]:
    prefix = f"app={_quoted(app)},task="
    tasks = [(prefix + _quoted(task), sums) for task, sums in queue_queries.totals(db, app).items()]
    yield _header("outcomes_total", "counter", "Jobs that ended, and retries.")
    for outcome in _OUTCOMES:
        counts = (
            (f'{labels},outcome="{outcome}"', getattr(sums, outcome)) for labels, sums in tasks
        )
        yield _samples("outcomes_total", counts)
    attempts = [(labels, sums.done + sums.failed + sums.retried) for labels, sums in tasks]
    for name, field, description in (
        ("run_seconds", "ran", "Run time of attempts."),
        ("lateness_seconds", "waited", "From an attempt's due time to its start."),
    ):
        yield _header(name, "summary", description) + _samples(f"{name}_count", attempts)
        yield _samples(
            f"{name}_sum", ((labels, getattr(sums, field) / SECOND) for labels, sums in tasks)
        )


def _schedules(db: Session, app: str) -> Iterator[str]:
    now, prefix = db.now(), f"app={_quoted(app)},schedule="
    rows = db.query(
        "SELECT name, switch, halted, failures, next_run, last_success FROM fusee_schedule "
        "WHERE app = ? AND retired = 0 AND task IS NULL",
        app,
    )
    active, failing, late, succeeded = [], [], [], []
    for name, switch, halted, failures, next_run, last_success in rows:
        labels = prefix + _quoted(name)
        active.append((labels, int(switch == ON and not halted)))
        failing.append((labels, failures))
        late.append((labels, max(0, now - (next_run or now)) // SECOND))
        succeeded.append((labels, (last_success or 0) // SECOND))
    yield _gauge("schedule_active", "1 while it is on and not halted.", active)
    yield _gauge("schedule_failures", "Failed runs in a row.", failing)
    yield _gauge("schedule_late_seconds", "Since it was due, if no node has fired it yet.", late)
    yield _gauge(
        "schedule_last_success_timestamp_seconds", "When a run last succeeded, or 0.", succeeded
    )
    yield from _data_schedules(db, app)


def _data_schedules(db: Session, app: str) -> Iterator[str]:
    """They are counted by task, since there may be one for each user."""
    status = (
        f"CASE WHEN switch <> '{ON}' THEN 'off' WHEN halted > 0 THEN 'halted' "
        "WHEN failures > 0 THEN 'failing' ELSE 'on' END"
    )
    rows = db.query(
        f"SELECT task, {status}, count(*) FROM fusee_schedule WHERE app = ? AND task IS NOT NULL "
        "GROUP BY 1, 2",
        app,
    )
    counts = [
        (f"app={_quoted(app)},task={_quoted(task)},status={_quoted(status)}", count)
        for task, status, count in sorted(rows)
    ]
    yield _gauge("data_schedules", "Schedules that were added as data.", counts)


def _resources(db: Session, app: str) -> Iterator[str]:
    limits, running, waiting, rates, starts = [], [], [], [], []
    for name, standing in resource_queries.standings(db, app).items():
        labels, resource = f"app={_quoted(app)},resource={_quoted(name)}", standing.resource
        running.append((labels, len(standing.holders)))
        waiting.append((labels, standing.waiting))
        if resource.limit is not None:
            limits.append((labels, resource.limit))
        if resource.rate and standing.rate_use:
            rates.append((labels, parsed_rate(resource.rate)[0]))
            starts.append((labels, standing.rate_use.starts))
    yield _gauge("resource_limit", "The most jobs that may hold it at once.", limits)
    yield _gauge("resource_running", "Jobs that hold it.", running)
    yield _gauge("resource_waiting", "Jobs that stand in line for it.", waiting)
    yield _gauge("resource_rate", "The most starts in one period of its rate.", rates)
    yield _gauge("resource_recent_starts", "Starts that count against its rate now.", starts)


def _nodes(db: Session, database: Database) -> Iterator[str]:
    now, listed = db.now(), nodes.listed(db, database.app)
    alive = sum(not (is_stuck(node, now) or is_gone(database, node)) for node in listed)
    yield _gauge("nodes", "Nodes that are taking turns.", [(f"app={_quoted(database.app)}", alive)])
