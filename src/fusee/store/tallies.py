"""Counts of how attempts ended, kept so that nothing ever has to count the history."""

from collections import defaultdict

from msgspec import Struct, structs

from fusee.model import states
from fusee.store.db.dialects.base import Session

MINUTE = 60_000_000
# These stand in place of a tally's minute.
TOTAL = 0  # a task's counts since the database was made
KEPT = -1  # the rows that are in the history now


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
        failing_since_success = (
            f"CASE WHEN {db.inserted('done')} > 0 THEN 0 "
            f"ELSE fusee_tally.failing + {db.inserted('failing')} END"
        )
        db.upsert(
            "fusee_tally",
            ["app", "minute", "name", *SUMS, "failing"],
            rows,
            add=SUMS,
            merge={"failing": failing_since_success},
        )


def kept(db: Session, app: str) -> dict[int, int]:
    """How many jobs the history holds in each state."""
    rows = db.query(
        "SELECT done, failed, cancelled FROM fusee_tally "
        f"WHERE app = ? AND minute = {KEPT} AND name = ''",
        app,
    )
    return dict(zip(states.FINISHED, rows[0] if rows else (0, 0, 0), strict=True))


def rename(db: Session, app: str, old: str, new: str) -> None:
    columns, own = [*SUMS, "failing"], f"WHERE app = ? AND minute = {TOTAL} AND name = ?"
    for counts in db.query(f"SELECT {', '.join(columns)} FROM fusee_tally {own}", app, old):
        row = (app, TOTAL, new, *counts)
        db.upsert("fusee_tally", ["app", "minute", "name", *columns], [row], add=columns)
        db.execute(f"DELETE FROM fusee_tally {own}", app, old)
