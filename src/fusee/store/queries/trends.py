"""Figures for charts and counters. Finished jobs are read from the tallies, never counted."""

from typing import NamedTuple

from fusee.model import states
from fusee.model.text.cleaning import storable
from fusee.store import tallies
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.queries import schedule_search
from fusee.store.tallies import MINUTE, TOTAL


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


_SUMS = ", ".join(f"sum({name})" for name in Sums._fields)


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
    for minute, *sums in db.query(
        f"SELECT minute, {_SUMS} FROM fusee_tally WHERE app = ? AND minute >= ? AND minute < ?"
        f"{of_queue} GROUP BY minute",
        *(app, first, first + step * count, *only),
    ):
        periods[(minute - first) // step].append(Sums(*map(int, sums)))
    return {(first + n * step) * MINUTE: added(parts) for n, parts in enumerate(periods)}


def by_queue(db: Session, app: str, since: int) -> dict[str, Sums]:
    sql = f"SELECT name, {_SUMS} FROM fusee_tally WHERE app = ? AND minute >= ? GROUP BY name"
    return {name: Sums(*map(int, sums)) for name, *sums in db.query(sql, app, since // MINUTE)}


def busiest_tasks(db: Session, app: str, limit: int) -> dict[str, Sums]:
    """The tasks that have taken the most time since their first job."""
    sql = (
        f"SELECT name, {', '.join(Sums._fields)} FROM fusee_tally WHERE app = ? "
        f"AND minute = {TOTAL} ORDER BY ran DESC LIMIT ?"
    )
    return {name: Sums(*sums) for name, *sums in db.query(sql, app, limit)}


def of_tasks(
    db: Session, app: str, names: list[str] | None, after: str, limit: int
) -> dict[str, Sums]:
    """The known tasks in order of name, beginning past `after`."""
    named, values = schedule_search.among(names)
    tasks = db.column(
        f"SELECT name FROM fusee_task WHERE app = ? AND {named} AND name > ? ORDER BY name LIMIT ?",
        *(app, *values, storable(after, 1000), limit),
    )
    sql = (
        f"SELECT name, {', '.join(Sums._fields)} FROM fusee_tally WHERE app = ? "
        f"AND minute = {TOTAL} AND name IN ?"
    )
    found = {name: Sums(*sums) for name, *sums in db.query(sql, app, tasks)} if tasks else {}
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
