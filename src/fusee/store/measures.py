"""How each task's attempts ended, and how long they waited and ran, by minute and by hour.

Times are counted in buckets that are 9% wide, so that periods and nodes can be added up and still
give a percentile. A node gathers the counts in memory and adds them to the table between turns,
since a row that every turn had to read and rewrite would slow the queue.
"""

import math
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from fusee.model import states
from fusee.model.text.cleaning import storable
from fusee.store.db.dialects.base import Session
from fusee.store.tallies import MINUTE, Sample

HOUR = 60  # minutes
_KEPT = {1: 2 * HOUR, HOUR: 8 * 24 * HOUR}  # For each length of period, the minutes that it stays.
_BUCKETS_PER_DOUBLING = 8
_SAVED_AT_ONCE = 100  # minutes of one task each
_PRUNED_AT_ONCE = 1000

Histogram = dict[int, int]  # attempts by bucket


class Measure(Struct, array_like=True):
    done: int = 0
    failed: int = 0
    retried: int = 0
    waits: Histogram = field(default_factory=dict)
    runs: Histogram = field(default_factory=dict)

    @property
    def attempts(self) -> int:
        return self.done + self.failed + self.retried

    def count(self, sample: Sample) -> None:
        if sample.state == states.DONE:
            self.done += sample.jobs
        elif sample.state == states.FAILED:
            self.failed += sample.jobs
        else:
            self.retried += sample.jobs
        for histogram, total in (self.waits, sample.waited), (self.runs, sample.ran):
            if total is not None:
                bucket = bucket_of(total // sample.jobs)
                histogram[bucket] = histogram.get(bucket, 0) + sample.jobs

    def add(self, other: "Measure") -> None:
        self.done += other.done
        self.failed += other.failed
        self.retried += other.retried
        for own, theirs in (self.waits, other.waits), (self.runs, other.runs):
            for bucket, attempts in theirs.items():
                own[bucket] = own.get(bucket, 0) + attempts


def bucket_of(micros: int) -> int:
    return round(math.log2(micros or 1) * _BUCKETS_PER_DOUBLING)


def percentile(histogram: Histogram, share: float) -> int | None:
    """In microseconds: the time that this share of the attempts did not exceed."""
    left = share * sum(histogram.values())
    for bucket in sorted(histogram):
        left -= histogram[bucket]
        if left <= 0:
            return round(math.pow(2, bucket / _BUCKETS_PER_DOUBLING))
    return None


_decode = msgspec.json.Decoder(Measure).decode


class _Period(NamedTuple):
    task: str
    minutes: int
    first_minute: int


class Unsaved:
    """What a node has counted, and not yet added to the table."""

    def __init__(self) -> None:
        self._by_minute: dict[tuple[str, int], Measure] = {}

    def __bool__(self) -> bool:
        return bool(self._by_minute)

    def count(self, samples: list[Sample], now: int) -> None:
        for sample in samples:
            key = (sample.task, now // MINUTE)
            if key not in self._by_minute:
                self._by_minute[key] = Measure()
            self._by_minute[key].count(sample)

    def save_some(self, db: Session, app: str) -> None:
        """Call `forget_saved` once the transaction has been committed."""
        added: dict[_Period, Measure] = {}
        for (task, minute), measure in islice(self._by_minute.items(), _SAVED_AT_ONCE):
            for minutes in _KEPT:
                period = _Period(storable(str(task), 200), minutes, minute - minute % minutes)
                added.setdefault(period, Measure()).add(measure)
        _add(db, app, added)

    def forget_saved(self) -> None:
        for key in list(islice(self._by_minute, _SAVED_AT_ONCE)):
            del self._by_minute[key]


def _add(db: Session, app: str, added: dict[_Period, Measure]) -> None:
    columns = ["app", *_Period._fields, "counts"]
    # This locks the rows, the new ones too, in an order that all nodes share.
    db.upsert("fusee_measure", columns, [(app, *period, None) for period in sorted(added)])
    tasks, starts = {one.task for one in added}, {one.first_minute for one in added}
    for *key, counts in db.query(
        f"SELECT {', '.join(columns[1:])} FROM fusee_measure NOT INDEXED WHERE app = ? "
        "AND task IN ? AND minutes IN ? AND first_minute IN ?",
        *(app, sorted(tasks), list(_KEPT), sorted(starts)),
    ):
        if counts and (measure := added.get(_Period(*key))):
            measure.add(_decode(counts))
    rows = [(app, *period, msgspec.json.encode(added[period]).decode()) for period in sorted(added)]
    db.upsert("fusee_measure", columns, rows)


def rename(db: Session, app: str, old: str, new: str) -> None:
    own = "FROM fusee_measure NOT INDEXED WHERE app = ? AND task = ?"
    if rows := db.query(f"SELECT minutes, first_minute, counts {own}", app, old):
        _add(db, app, {_Period(new, length, first): _decode(text) for length, first, text in rows})
        db.execute(f"DELETE {own}", app, old)


def of_task(
    db: Session, app: str, task: str, minutes: int, first_minute: int
) -> dict[int, Measure]:
    """By the first minute of each period that is `minutes` long, which is 1 or an hour."""
    rows = db.query(
        "SELECT first_minute, counts FROM fusee_measure NOT INDEXED "
        "WHERE app = ? AND task = ? AND minutes = ? AND first_minute >= ?",
        *(app, storable(task, 1000), minutes, first_minute),
    )
    return {minute: _decode(counts) for minute, counts in rows}


def prune(db: Session, app: str, now: int) -> bool:
    """Says whether there may be more to delete."""
    has_more = False
    for minutes, kept in _KEPT.items():
        old = "WHERE app = ? AND minutes = ? AND first_minute"
        rows = db.query(
            f"SELECT first_minute, task FROM fusee_measure INDEXED BY fusee_measure_age {old} < ? "
            f"ORDER BY first_minute LIMIT {_PRUNED_AT_ONCE}",
            *(app, minutes, now // MINUTE - kept),
        )
        if rows:
            tasks, starts = {task for _, task in rows}, {minute for minute, _ in rows}
            sql = f"DELETE FROM fusee_measure NOT INDEXED {old} IN ? AND task IN ?"
            db.execute(sql, app, minutes, sorted(starts), sorted(tasks))
        has_more |= len(rows) == _PRUNED_AT_ONCE
    return has_more
