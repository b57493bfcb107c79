"""One transaction's context, and the side records that are written at its end."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from fusee.model import limits
from fusee.model.actors import Actor
from fusee.model.jobs.lanes import KnownFront
from fusee.model.jobs.outcome import Claim
from fusee.model.jobs.settle import Settled
from fusee.model.text.cleaning import storable
from fusee.store import audit, todo
from fusee.store.audit import Action
from fusee.store.catalog import Catalog, Terms
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.gate_locks import GateLocks
from fusee.store.jobs.hooks import Hooks, Job
from fusee.store.tallies import Tallies
from fusee.store.todo import Todo, TodoKind

BATCH = 2000  # rows that one step of a transaction handles, so that none is long
ROUND_COST = 40  # A round of statements takes as long as this many rows.
_FOR_NODES = (TodoKind.OPEN_GATE, TodoKind.OPEN_LINE)  # no other process can do these

J = TypeVar("J", bound=Job)


class Event(NamedTuple):
    """Why something happened or did not. Rows of one subject, first time and kind fold."""

    subject: str  # a schedule's name; "" for the app as a whole
    first_at: int
    kind: str
    last_at: int
    times: int
    job: int | None
    detail: str


class Failure(NamedTuple):
    job: int
    error: str


class Death(NamedTuple):
    """A node whose jobs were taken back."""

    host: str
    by_lease: bool  # it was known to be dead only when its lease had run out
    message: str


class Change:
    """Make one with `rulebook.begin`, which attaches the rules."""

    def __init__(self, db: Session, app: str, now: int, catalog: Catalog) -> None:
        self.db = db
        self.app = app
        self.now = now
        self.catalog = catalog
        self.rules: list[Hooks] = []
        self.locks = GateLocks(db, catalog)
        self.tallies = Tallies()
        self.todos: list[Todo] = []
        self.budget = BATCH  # the rows that may yet be moved as a consequence of other moves
        # Jobs whose ids no caller has been given yet, each with the id that its caller is to get.
        self.unannounced: dict[int, int] = {}
        self._grouped: tuple[object, list[Any]] = (None, [])

        # While there is an actor, what happens is theirs to answer for.
        self.actor: Actor | None = None
        self._actions: dict[Actor, list[Action]] = {}

        # For a node's turn.
        self.owner: int | None = None
        self.start_allowance = 0  # how long a job under a rate may take from its claim to its start
        self.is_draining = False  # it stops when nothing is ready, so no batch waits to fill
        self.readied = False  # some lane may have gained a job
        self.fronts: dict[int, KnownFront] = {}  # by lane key
        self.has_passed_a_front = False  # the jobs at such a Position have run out
        self.has_left_todos = False
        self.has_news_for_nodes = (
            False  # running jobs have added work that others may have room for
        )
        self.passed_over = 0  # jobs that a rule has left in their lanes for a later turn

        # What the nodes must hear of.
        self.signals = False
        self.version = False
        self.departed: int | None = None  # a node has left: the last time that it saw

        # What happened, for the log and the alerts.
        self.events: list[Event] = []
        self.failures: dict[str, Failure] = {}  # by task: a job that failed for good
        self.deaths: list[Death] = []
        self.claimed: list[Claim] = []
        self.settled: list[Settled] = []  # all but the jobs of long streaks, which are only counted

    def note_failure(self, job: "Job", error: str) -> None:
        """A pipeline's step raises no alert, so it must not displace a failure that does."""
        if not (job.parent and job.task in self.failures):
            self.failures[job.task] = Failure(job.id, error)

    def note(self, subject: str, kind: str, detail: str, job: int | None = None) -> None:
        detail = storable(detail, limits.NOTE)
        self.events.append(Event(subject, self.now, kind, self.now, 1, job, detail))
        self.record(subject, kind, detail, job)

    def record(self, subject: str, kind: str, detail: str, job: int | None = None) -> None:
        """Only for the record of who changed what. A `note` goes there too."""
        if self.actor:
            action = Action(subject, kind, job, storable(detail, limits.NOTE))
            self._actions.setdefault(self.actor, []).append(action)

    def by_terms(self, jobs: Sequence[J]) -> list[tuple[Terms, Sequence[J]]]:
        """Those that are not plain, grouped. Each rule asks this of the same batch in turn."""
        if jobs is not self._grouped[0]:
            self._grouped = (jobs, self._group(jobs))
        return self._grouped[1]

    def _group(self, jobs: Sequence[J]) -> list[tuple[Terms, Sequence[J]]]:
        sorts = {(job.task, job.options) for job in jobs}
        self.catalog.read_ahead(self.db, {task for task, _ in sorts})
        ruled = {
            sort: terms
            for sort in sorts
            if not (terms := self.catalog.terms(self.db, *sort)).is_plain
        }
        if len(sorts) == 1 or not ruled:
            return [(terms, jobs) for terms in ruled.values()]
        groups = defaultdict(list)
        for job in jobs:
            if found := ruled.get((job.task, job.options)):
                groups[found].append(job)
        return list(groups.items())

    def flush(self) -> None:
        for rule in self.rules:
            rule.flush()

    def close(self) -> list[int]:
        """Returns the ids of the todos that it leaves and that need no node.

        Shared rows are written last and in one order, so their locks are short and safe.
        """
        self.flush()
        left = [*self.todos, *(one for rule in self.rules for one in rule.unflushed())]
        self.has_left_todos = bool(left)
        ids = self._leave(left) if left else []
        self._save_events()
        for actor, actions in self._actions.items():
            audit.save(self.db, self.app, self.now, actor, actions)
        self.tallies.save(self.db, self.app, self.now)
        self._tell_nodes()
        self.rules = []  # they point back here, and a node's garbage collector seldom runs
        return ids

    def _leave(self, todos: list[Todo]) -> list[int]:
        for kind in _FOR_NODES:
            subjects = {one.subject for one in todos if one.kind == kind}
            todo.add_each(self.db, self.app, kind, list(subjects))
        others = [one for one in todos if one.kind not in _FOR_NODES]
        return todo.add(self.db, self.app, others, ids=True)

    def _save_events(self) -> None:
        folded: dict[tuple[str, int, str], Event] = {}
        for event in self.events:
            key = (event.subject, event.first_at, event.kind)
            earlier = folded[key].times if key in folded else 0
            folded[key] = event._replace(times=event.times + earlier)
        if folded:
            rows = [(self.app, *folded[key]) for key in sorted(folded)]
            self.db.upsert("fusee_event", ["app", *Event._fields], rows, add=["times"])

    def _tell_nodes(self) -> None:
        has_departure = self.departed is not None
        counters = {
            "version": int(self.version or has_departure),
            "signals": int(self.signals),
            "departures": int(has_departure),
        }
        if not any(counters.values()):
            return
        clock = self.db.inserted("clock")
        latest = f"CASE WHEN {clock} > fusee_app.clock THEN {clock} ELSE fusee_app.clock END"
        row = (self.app, *counters.values(), max(self.now, self.departed or 0))
        columns = ["app", *counters, "clock"]
        self.db.upsert("fusee_app", columns, [row], add=counters, merge={"clock": latest})
