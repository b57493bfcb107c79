"""Tasks as records, and how each has been doing."""

from typing import NamedTuple

from fusee.admin.explain.context import nearest_task
from fusee.admin.listings.records import Record, iso
from fusee.errors import NotFound, UsageError
from fusee.model.declarations.tasks import TaskSpec
from fusee.store import catalog, measures
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.measures import HOUR, Histogram, Measure
from fusee.store.queries import job_lists, trends
from fusee.store.queries.job_queries import Filter
from fusee.store.tallies import MINUTE
from fusee.timing.moments import SECOND


class Period(NamedTuple):
    minutes_per_step: int
    steps: int


PERIODS = {
    "hour": Period(minutes_per_step=1, steps=60),
    "day": Period(minutes_per_step=HOUR, steps=24),
    "week": Period(minutes_per_step=3 * HOUR, steps=56),
}


def _seconds(micros: int | None) -> float | None:
    return None if micros is None else micros / SECOND


def listed(database: Database, names: list[str] | None, after: str, limit: int) -> list[Record]:
    """By name, with their counts since their first job. `names` is what a search has found."""
    found = database.read(lambda db: trends.of_tasks(db, database.app, names, after, limit))
    return [
        {
            "name": name,
            "done": sums.done,
            "failed": sums.failed,
            "retried": sums.retried,
            "mean_wait": _seconds(sums.mean_wait),
            "mean_run": _seconds(sums.mean_run),
        }
        for name, sums in found.items()
    ]


def spec_of(database: Database, name: str) -> TaskSpec | None:
    """None for a task that has jobs, though no node has declared it."""

    def read(db: Session) -> TaskSpec | None:
        spec = catalog.find(db, database.app, name)
        if spec is None and not job_lists.find_ids(db, database.app, Filter(task=name), 1):
            hint = nearest_task(name, catalog.names(db, database.app))
            raise NotFound(f"There is no task {name[:200]!r}.{hint}")
        return spec

    return database.read(read)


def figures(database: Database, name: str, period: str) -> Record:
    """For the whole period, and under `steps` for each part of it. The last is still filling."""
    if period not in PERIODS:
        raise UsageError(f"period is {period[:50]!r}; give one of {', '.join(PERIODS)}.")
    step, count = PERIODS[period]
    first = (database.read(lambda db: db.now()) // MINUTE // step - count + 1) * step
    stored = database.read(
        lambda db: measures.of_task(db, database.app, name, min(step, HOUR), first)
    )
    whole, steps = Measure(), [Measure() for _ in range(count)]
    for minute, measure in stored.items():
        whole.add(measure)
        steps[min((minute - first) // step, count - 1)].add(measure)
    records = [_record(one, first + n * step) for n, one in enumerate(steps)]
    return _record(whole, first) | {"steps": records}


def _record(measure: Measure, first_minute: int) -> Record:
    faults = measure.failed + measure.retried
    return {
        "since": iso(first_minute * MINUTE),
        "done": measure.done,
        "failed": measure.failed,
        "retried": measure.retried,
        "failure_rate": faults / measure.attempts if measure.attempts else None,
        "wait": _percentiles(measure.waits),
        "run": _percentiles(measure.runs),
    }


def _percentiles(histogram: Histogram) -> Record:
    return {
        "median": _seconds(measures.percentile(histogram, 0.5)),
        "p95": _seconds(measures.percentile(histogram, 0.95)),
    }
