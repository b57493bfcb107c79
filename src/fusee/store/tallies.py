"""Counts of how attempts ended, kept so that nothing ever has to count the history.

If each turn updated the same rows, all turns on a server would commit one after another. So there
a transaction only inserts its counts, into fusee_new_tally, and between turns any node folds those
into fusee_tally. A reader adds up both tables in one statement, and so its counts are exact.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, structs

from fusee.model import states
from fusee.store.db.dialects.base import Session

MINUTE = 60_000_000
# These stand in place of a tally's minute.
TOTAL = 0  # a task's counts since the database was made
KEPT = -1  # the rows that are in the history now
FOLDED_AT_ONCE = 2000


class Tally(Struct, gc=False):
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    retried: int = 0
    ran: int = 0  # microseconds, summed over the attempts
    waited: int = 0

    def count(self, state: int, jobs: int, ran: int = 0, waited: int = 0) -> None:
        if state == states.DONE:
            self.done += jobs
        elif state == states.FAILED:
            self.failed += jobs
        elif state == states.CANCELLED:
            self.cancelled += jobs
        else:
            self.retried += jobs
        self.ran += ran
        self.waited += waited


SUMS = Tally.__struct_fields__
_COUNTS = (*SUMS, "failing")
_COLUMNS = ["app", "minute", "name", *_COUNTS]


class Sample(Struct, gc=False):
    """Attempts of one task that ended alike. A job that failed with no attempt has no times."""

    task: str
    state: int
    jobs: int
    ran: int | None  # microseconds, summed over the attempts
    waited: int | None


class Tallies:
    """What one transaction adds."""

    def __init__(self) -> None:
        self.by_task: dict[str, Tally] = defaultdict(Tally)
        self.by_queue: dict[str, Tally] = defaultdict(Tally)
        self.kept = Tally()
        self.samples: list[Sample] = []
        self.unfolded = 0  # the rows that `save` has left for `fold`

    def count(
        self,
        task: str,
        queue: str | None,
        state: int,
        jobs: int = 1,
        ran: int | None = None,
        waited: int | None = None,
    ) -> None:
        if state == states.CANCELLED:
            ran = waited = None  # A run that was cut short says nothing of how long one takes.
        else:
            self.samples.append(Sample(task, state, jobs, ran, waited))
        self.by_task[task].count(state, jobs, ran or 0, waited or 0)
        self.by_queue[queue or "default"].count(state, jobs, ran or 0, waited or 0)
        if state in states.FINISHED:
            self.kept.count(state, jobs)

    def save(self, db: Session, app: str, now: int) -> None:
        if not self.by_task and self.kept == Tally():
            return
        groups = {KEPT: {"": self.kept}, TOTAL: self.by_task, now // MINUTE: self.by_queue}
        rows = []
        for minute, group in groups.items():
            for name, tally in sorted(group.items()):
                failing = tally.failed + tally.retried if minute == TOTAL and not tally.done else 0
                rows.append((app, minute, name, *structs.astuple(tally), failing))
        if db.dialect.is_server:
            db.insert("fusee_new_tally", _COLUMNS, rows)
            self.unfolded = len(rows)
        else:  # SQLite has one writer anyway.
            _add(db, rows)


def _add(db: Session, rows: list[tuple[Any, ...]]) -> None:
    before = f"CASE WHEN {db.inserted('done')} > 0 THEN 0 ELSE fusee_tally.failing END"
    merge = {"failing": f"{before} + {db.inserted('failing')}"}
    db.upsert("fusee_tally", _COLUMNS, rows, add=SUMS, merge=merge)


def lock(db: Session, app: str) -> bool:
    """One transaction at a time folds or prunes. False, without waiting, if another is at it."""
    sql = f"SELECT 1 FROM fusee_tally WHERE app = ? AND minute = {KEPT} AND name = ''"
    return bool(db.query(f"{sql} FOR UPDATE SKIP LOCKED", app) or not db.query(sql, app))


def fold(db: Session, app: str) -> bool:
    """Moves the oldest new counts into fusee_tally. Says whether there may be more."""
    rows = db.records(
        tuple[int, int, str, int, int, int, int, int, int, int],
        f"id, minute, name, {', '.join(_COUNTS)}",
        "FROM fusee_new_tally NOT INDEXED WHERE app = ? "
        f"ORDER BY id LIMIT {FOLDED_AT_ONCE} FOR UPDATE SKIP LOCKED",
        app,
    )
    if not rows:
        return False
    groups = defaultdict(list)
    for _, minute, name, *counts in rows:
        groups[minute, name].append(counts)
    folded = []
    for key in sorted(groups):
        *columns, failing = zip(*groups[key], strict=True)
        streak = _streak(zip(columns[SUMS.index("done")], failing, strict=True))
        folded.append((app, *key, *map(sum, columns), streak))
    _add(db, folded)
    db.delete("fusee_new_tally", "id", [row[0] for row in rows])
    return len(rows) == FOLDED_AT_ONCE


def _streak(rows: Iterable[tuple[int, int]]) -> int:
    """The failures since the last success, from a task's `done` and `failing`, oldest first."""
    streak = 0
    for done, failing in rows:
        streak = failing if done else streak + failing
    return streak


def failure_streaks(db: Session, app: str, at_least: int) -> dict[str, int]:
    """By task, the attempts that have failed since its last success."""
    of_tasks = f"WHERE app = ? AND minute = {TOTAL}"
    by_task = defaultdict(list)
    for _, name, done, failing in db.query(
        f"SELECT 0 AS id, name, done, failing FROM fusee_tally {of_tasks} AND failing > 0 "
        f"UNION ALL SELECT id, name, done, failing FROM fusee_new_tally {of_tasks} ORDER BY id",
        *(app, app),
    ):
        by_task[name].append((done, failing))
    return {name: streak for name, rows in by_task.items() if (streak := _streak(rows)) >= at_least}


def read(
    db: Session,
    app: str,
    by: Literal["name", "minute"],
    condition: str,
    *values: object,
    busiest: int | None = None,
) -> dict[Any, Tally]:
    """Adds up the rows that meet the condition. `busiest` keeps the sums with the most run time."""
    tables = " UNION ALL ".join(
        f"SELECT {by}, {', '.join(SUMS)} FROM {table} WHERE app = ? AND {condition}"
        for table in ("fusee_tally", "fusee_new_tally")
    )
    sql = (
        f"SELECT {by}, {', '.join(f'sum({name})' for name in SUMS)} FROM ({tables}) t GROUP BY {by}"
    )
    if busiest is not None:
        sql += f" ORDER BY sum(ran) DESC LIMIT {busiest:d}"
    rows = db.query(sql, app, *values, app, *values)
    return {key: Tally(*map(int, sums)) for key, *sums in rows}


def kept(db: Session, app: str) -> dict[int, int]:
    """How many jobs the history holds in each state."""
    found = read(db, app, "minute", f"minute = {KEPT}").get(KEPT, Tally())
    return {states.DONE: found.done, states.FAILED: found.failed, states.CANCELLED: found.cancelled}


def rename(db: Session, app: str, old: str, new: str) -> None:
    own = f"WHERE app = ? AND minute = {TOTAL} AND name = ?"
    # This waits for a fold that is under way, so that the next statement sees what that has added.
    db.execute(f"UPDATE fusee_new_tally SET name = ? {own}", new, app, old)
    for counts in db.query(f"SELECT {', '.join(_COUNTS)} FROM fusee_tally {own}", app, old):
        db.upsert("fusee_tally", _COLUMNS, [(app, TOTAL, new, *counts)], add=_COUNTS)
        db.execute(f"DELETE FROM fusee_tally {own}", app, old)
