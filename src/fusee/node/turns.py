"""A turn is one transaction: record outcomes, fire schedules, promote due jobs, claim."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fusee.errors import CommitUnknown, DatabaseError, FuseeError
from fusee.model import keys
from fusee.model.messages import EditSchedule
from fusee.model.outcome import Claim
from fusee.model.schedules import OFF, ON
from fusee.model.tasks import Declarations, TaskSpec, job_rules
from fusee.node import journal
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.results import Batch, Results
from fusee.node.settings import Settings
from fusee.store import catalog, owners
from fusee.store.change import Change
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import admission, claims, control, gates, outcomes, waiting
from fusee.store.jobs.claims import Lanes, Seats
from fusee.store.queries import outlook
from fusee.store.queries.outlook import Outlook
from fusee.store.schedules import firing, switches
from fusee.system.clock import lease_clock

# Gives the tasks that deliver alerts, from the declarations and whether the store is trusted.
BuiltIn = Callable[[Session, Declarations, bool], list[TaskSpec]]
_KINDS = (keys.SCHEDULES, keys.COMMANDS, keys.WORKERS)


class Turn(NamedTuple):
    batch: Batch
    change: Change

    @property
    def did_something(self) -> bool:
        change = self.change
        return bool(change.claimed or self.batch or change.readied or change.events)


class Turns:
    def __init__(
        self,
        member: Membership,
        settings: Settings,
        results: Results,
        built_in: BuiltIn = lambda *_: [],
    ) -> None:
        self._member = member
        self._database = member.database
        self._settings = settings
        self._results = results
        self.fires = not settings.drain
        self.claims = True
        self.stops: dict[int, str] = {}  # running jobs that an operator has cancelled
        self._declared = Declarations([], [], [])
        self._built_in = built_in
        self._paused: set[str] = set()
        self._seen: tuple[int | None, int | None] = (-1, -1)
        self._served = dict.fromkeys(_KINDS, "")  # each kind's last lane, so that all get a turn
        self._unsure: tuple[int, Batch, list[Claim]] | None = None
        self._distrusted: set[str] = set()

    def declare(self, declared: Declarations) -> None:
        self._member.declare(declared)
        self._declared, self._seen = declared, (-1, -1)

    @property
    def in_doubt(self) -> bool:
        """Until it is settled, no other transaction may change the number of the last turn."""
        return self._unsure is not None

    @property
    def all_stored(self) -> bool:
        return not self._results.batch and not self.in_doubt

    def forget(self) -> None:
        """After the node was given up for dead."""
        self._unsure, self._seen, self.stops = None, (-1, -1), {}

    def look(self) -> Outlook:
        if self._unsure:
            self._settle_doubt(*self._unsure)
        found = self._database.read(self._look)
        self._results.set_clock(found.now)
        return found

    def _look(self, db: Session) -> Outlook:
        app = self._database.app
        found = outlook.look(db, app)
        if found.version != self._seen[0]:
            self._learn_tasks(db)
        if found.signals != self._seen[1]:
            self._paused = control.paused_queues(db, app)
            self.stops = control.stop_requests(db, app, self._member.id)
        if self._seen != (found.version, found.signals):
            self._seen = found.version, found.signals
            found = found._replace(now=db.now())
        return found

    def _learn_tasks(self, db: Session) -> None:
        stored = catalog.stored(db, self._database.app)
        trusted = self._settings.allow_stored_commands or db.dialect.is_private()
        if not trusted:
            if fresh := {task.name for task in stored} - self._distrusted:
                journal.distrusted(sorted(fresh))
            self._distrusted |= fresh
            stored = []
        tasks = (*stored, *self._declared.tasks, *self._built_in(db, self._declared, trusted))
        self._member.known = {task.name: task for task in tasks}

    def _settle_doubt(self, turn: int, batch: Batch, claimed: list[Claim]) -> None:
        """A commit's answer was lost. The number in our own row says whether it took effect."""
        if self._database.transact(lambda db: owners.last_turn(db, self._member.id)) == turn:
            self._results.returned(claimed)
        else:
            self._results.put_back(batch)
        self._unsure = None

    def serves(self, queue: str | None, task: str = "") -> bool:
        queues = self._settings.queues
        wanted = queue not in self._paused and (queues is None or not queue or queue in queues)
        return wanted and (not task or task in self._member.known)

    def _lanes(self, lanes: Lanes, kind: str) -> Iterator[str]:
        for lane in lanes.of_kind(kind, self._served.get(kind, "")):
            if self.serves(*keys.lane_parts(lane)[1:]):
                yield lane

    def next_due(self, found: Outlook) -> int | None:
        times = (
            found.next_job,
            found.next_hold,
            found.next_expiry,
            found.next_schedule if self.fires else None,
        )
        return min((time for time in times if time is not None), default=None)

    def has_ready(self, found: Outlook, seats: Seats | None = None) -> bool:
        """Whether a job waits that this node could run; with `seats`, that it has room for."""

        def check(db: Session) -> bool:
            lanes = Lanes(db, self._database.app, found.first_lane, found.last_lane)
            firsts = (next(self._lanes(lanes, kind), None) for kind in (keys.NEW, *_KINDS))
            return any(
                lane and (not seats or lane[0] == keys.NEW or seats.wanted(lane)) for lane in firsts
            )

        return self.claims and found.first_lane is not None and self._database.read(check)

    def is_drained(self, found: Outlook) -> bool:
        """Nothing is ready, blocked or running that this node could run."""

        def busy(db: Session) -> bool:
            waiting = outlook.pending(db, self._database.app, found.now)
            return any(self.serves(*job) for job in waiting)

        def calm(found: Outlook) -> bool:
            return not found.is_due(self.next_due(found)) and not self.has_ready(found)

        return calm(found) and not self._database.read(busy) and calm(self.look())

    def take(self, found: Outlook, new_seats: Callable[[], Seats]) -> Turn | None:
        """The turn, if one was needed, once it is committed. The last seats asked for are its."""
        batch = self._results.take()
        due = (
            batch or found.is_due(self.next_due(found)) or lease_clock() >= self._member.renewal_due
        )
        if not due and not self.has_ready(found, new_seats()):
            return None
        last: list[Change] = []  # of the latest try, since a deadlock runs it again

        def work(change: Change) -> None:
            last[:] = [change]
            self._turn(change, found, batch, new_seats())

        try:
            # A power cut that undoes a claim has ended its job too. It must not undo an outcome.
            self._member.change(work, found.now, None if batch else False)
        except CommitUnknown:
            self._unsure = (self._member.turn, batch, last[0].claimed if last else [])
            raise
        except BaseException:
            self._results.put_back(batch)
            raise
        change = last[0]
        if self.stops:  # a cancelled job may be retried, and come back here
            for one in (*change.claimed, *(settled.attempt.claim for settled in change.settled)):
                self.stops.pop(one.id, None)
        dialect = self._database.dialect
        if change.claimed and not (dialect.durable and (batch or dialect.is_server)):
            self._sync(change.claimed)
        return Turn(batch, change)

    def _sync(self, claimed: list[Claim]) -> None:
        """A claim that a power cut undid would let an at_most_once job start twice."""
        kinds = {(claim.task, claim.options) for claim in claimed}
        if any(
            job_rules(self._member.known[task].options, own).at_most_once for task, own in kinds
        ):
            try:
                self._member.change(lambda change: None, durable=True)
            except DatabaseError:
                self._results.returned(claimed)
                raise

    def _turn(self, change: Change, found: Outlook, batch: Batch, seats: Seats) -> None:
        db, owner = change.db, self._member.id
        outcomes.record(change, owner, batch.attempts, batch.streaks)
        for edit in batch.edits:
            _edit_schedule(change, edit)
        if self.fires and found.is_due(found.next_schedule):
            firing.fire_due(change)
        if found.is_due(found.next_expiry):
            claims.expire(change)
        if found.is_due(found.next_job):
            waiting.promote_due(change)
        if found.is_due(found.next_hold):
            gates.end_holds(change)
        lanes = Lanes(db, change.app, found.first_lane, found.last_lane)
        for lane in list(self._lanes(lanes, keys.NEW)):
            admission.admit(change, lane)
        gates.open_gates(change)
        if change.readied:
            lanes = claims.lanes(db, change.app)
        for kind in _KINDS if self.claims else ():
            for lane in self._lanes(lanes, kind):
                if not seats.wanted(lane):
                    break
                if taken := claims.claim_lane(change, owner, lane, seats):
                    change.claimed += taken
                    self._served[kind] = lane


def _edit_schedule(change: Change, edit: EditSchedule) -> None:
    changes = dict(edit.changes)
    enabled = changes.pop("enabled", None)
    try:
        if changes:
            switches.edit(change, edit.name, changes, by="its own job")
        if enabled is not None:
            switches.switch(change, edit.name, ON if enabled else OFF, by="its own job")
    except DatabaseError:
        raise
    except FuseeError as error:
        change.note(edit.name, "edited", f"its job's change was refused: {error}")
