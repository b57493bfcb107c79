"""One transaction's context, and the side records that are written at its end."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, structs

from fusee.model import limits, states
from fusee.model.outcome import Claim
from fusee.model.settle import Settled
from fusee.model.tasks import TaskSpec
from fusee.model.text import storable
from fusee.store import catalog
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import Row

MINUTE = 60_000_000
TOTAL, KEPT = 0, -1  # in place of a tally's minute: a task's since ever; rows now in history


class Event(NamedTuple):
    """Why something happened or did not. Rows of one subject, first time and kind fold."""

    subject: str  # a schedule's name; "" for the app as a whole
    first_at: int
    kind: str
    last_at: int
    times: int
    job: int | None
    detail: str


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


class Change:
    def __init__(
        self, db: Session, app: str, now: int, known: Mapping[str, TaskSpec] | None = None
    ) -> None:
        self.db = db
        self.app = app
        self.now = now
        self.known = known or {}  # the tasks that this node can run
        self.gates: set[str] = set()  # where a blocked job may now be able to pass
        self.events: list[Event] = []
        self.by_task: dict[str, Tally] = defaultdict(Tally)
        self.by_queue: dict[str, Tally] = defaultdict(Tally)
        self.kept = Tally()
        self.failures: dict[str, tuple[int, str]] = {}  # by task: a job that failed for good
        self.claimed: list[Claim] = []
        self.settled: list[Settled] = []  # all but the jobs of long streaks, which are only counted
        self.readied = False  # some lane may have gained a job
        self.signals = False
        self.version = False
        self._stored: dict[str, TaskSpec | None] = {}

    def task(self, name: str) -> TaskSpec | None:
        """The task as this node knows it, or else as some other has declared it."""
        if found := self.known.get(name):
            return found
        if name not in self._stored:
            self._stored[name] = catalog.find(self.db, self.app, name)
        return self._stored[name]

    def note(self, subject: str, kind: str, detail: str, job: int | None = None) -> None:
        detail = storable(detail, limits.NOTE)
        self.events.append(Event(subject, self.now, kind, self.now, 1, job, detail))

    def count(
        self, task: str, queue: str | None, state: int, jobs: int = 1, ran: int = 0, waited: int = 0
    ) -> None:
        self.by_task[task].count(state, jobs, ran, waited)
        self.by_queue[queue or "default"].count(state, jobs, ran, waited)
        if state in states.FINISHED:
            self.kept.count(state, jobs)

    def close(self) -> None:
        """Shared rows are written last and in one order, so their locks are short and safe."""
        db, app = self.db, self.app
        poke(db, app, self.gates)
        if self.events:
            folded: dict[tuple[str, int, str], Event] = {}
            for event in self.events:
                before = folded.get(key := (event.subject, event.first_at, event.kind))
                folded[key] = event._replace(times=event.times + before.times) if before else event
            rows: list[Row] = [(app, *folded[key]) for key in sorted(folded)]
            db.upsert("fusee_event", ["app", *Event._fields], rows, add=["times"])
        if self.by_task or self.kept != Tally():
            groups = {KEPT: {"": self.kept}, TOTAL: self.by_task, self.now // MINUTE: self.by_queue}
            rows = [
                (app, minute, name, *structs.astuple(group[name]))
                for minute, group in groups.items()
                for name in sorted(group)
            ]
            sums = Tally.__struct_fields__
            db.upsert("fusee_tally", ["app", "minute", "name", *sums], rows, add=sums)
        if self.signals or self.version:
            counters = ["version", "signals"]
            row = (app, int(self.version), int(self.signals))
            db.upsert("fusee_app", ["app", *counters], [row], add=counters)


def poke(db: Session, app: str, gates: Iterable[str], at: int = 0) -> None:
    """Has a node look at these gates. It only inserts, so it waits for nobody's lock."""
    rows = [(gate,) for gate in gates]
    db.insert("fusee_hold", ["gate"], rows, shared={"app": app, "ends": at, "weight": 0})
