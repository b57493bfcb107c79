"""Figures for charts and counters. Finished jobs are read from the tallies, never counted."""

from typing import Any, NamedTuple

from msgspec import structs

from fusee.model import states
from fusee.model.text.cleaning import storable
from fusee.store import tallies
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.queries import schedule_search
from fusee.store.tallies import MINUTE, TOTAL, Tally


class Sums(NamedTuple):
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    retried: int = 0
    ran: int = 0
    waited: int = 0

    @property
    def attempts(self) -> int:
        return self.done + self.failed + self.retried

    @property
    def mean_wait(self) -> int | None:
        return self.waited // self.attempts if self.attempts else None

    @property
    def mean_run(self) -> int | None:
        return self.ran // self.attempts if self.attempts else None


def _as_sums(found: dict[Any, Tally]) -> dict[Any, Sums]:
    return {key: Sums(*structs.astuple(tally)) for key, tally in found.items()}


def added(parts: list[Sums]) -> Sums:
    return Sums(*map(sum, zip(*parts, strict=True)))


def series(
    db: Session, app: str, now: int, step: int, count: int, queue: str | None = None
) -> dict[int, Sums]:
    """`count` periods of `step` minutes, by their start. The last is still filling."""
    first = (now // MINUTE // step - count + 1) * step
    only = [] if queue is None else [storable(queue, 1000)]
    of_queue = " AND name = ?" if only else ""
    periods: list[list[Sums]] = [[] for _ in range(count)]
    within = f"minute >= ? AND minute < ?{of_queue}"
    found = tallies.read(db, app, "minute", within, first, first + step * count, *only)
    for minute, sums in _as_sums(found).items():
        periods[(minute - first) // step].append(sums)
    return {(first + n * step) * MINUTE: added(parts) for n, parts in enumerate(periods)}


def by_queue(db: Session, app: str, since: int) -> dict[str, Sums]:
    return _as_sums(tallies.read(db, app, "name", "minute >= ?", since // MINUTE))


def busiest_tasks(db: Session, app: str, limit: int) -> dict[str, Sums]:
    """The tasks that have taken the most time since their first job."""
    return _as_sums(tallies.read(db, app, "name", f"minute = {TOTAL}", busiest=limit))


def of_tasks(
    db: Session, app: str, names: list[str] | None, after: str, limit: int
) -> dict[str, Sums]:
    """The known tasks in order of name, beginning past `after`."""
    named, values = schedule_search.among(names)
    tasks = db.column(
        f"SELECT name FROM fusee_task WHERE app = ? AND {named} AND name > ? ORDER BY name LIMIT ?",
        *(app, *values, storable(after, 1000), limit),
    )
    found = _as_sums(tallies.read(db, app, "name", f"minute = {TOTAL} AND name IN ?", tasks))
    return {name: found.get(name, Sums()) for name in tasks}


def by_state(db: Session, app: str) -> dict[str, int]:
    """How many jobs there are in each state. It reads indexes alone."""
    found = dict.fromkeys(states.NAMES.values(), 0)
    kept = tallies.kept(db, app)
    for state, name in states.NAMES.items():
        index = "fusee_job_ready" if state == states.READY else "fusee_job_due"
        sql = (
            f"SELECT count(*) FROM fusee_job INDEXED BY {index} WHERE {in_state(state)} AND app = ?"
        )
        found[name] += kept[state] if state in kept else db.value(sql, app)
    return found
