"""A turn is one transaction.

It stores jobs' requests, records outcomes, fires schedules, releases due jobs, admits and claims.
"""

from collections.abc import Callable
from typing import NamedTuple

from fusee.errors import CommitUnknown, DatabaseError, DatabaseUnavailable, DataRefused, FuseeError
from fusee.model.actors import Actor, Interface
from fusee.model.declarations.tasks import job_rules
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import RETURNED, Claim
from fusee.model.nodes.messages import Answer, EditSchedule, Stored
from fusee.model.schedules.plans import OFF, ON
from fusee.node import journal
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.requests import fail_overdue, send_answers
from fusee.node.dispatch.results import Batch, Results
from fusee.node.knowledge import BuiltIn, Knowledge
from fusee.node.settings import Settings
from fusee.store import backlog, clock, nodes
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import admission, claims, rates, requests, transitions
from fusee.store.jobs.change import Change
from fusee.store.jobs.claims import Room
from fusee.store.jobs.durable import waits
from fusee.store.queries import outlook
from fusee.store.queries.outlook import Outlook
from fusee.store.schedules import firing, runs, switches
from fusee.store.todo import Todo, TodoKind
from fusee.system.clock import lease_clock

_CLAIM_ORDER = (
    LaneKind.ALERTS,
    LaneKind.SCHEDULES,
    LaneKind.PIPELINES,
    LaneKind.COMMANDS,
    LaneKind.FUNCTIONS,
)
_ADMISSIONS = 4  # batches in one turn


class Turn(NamedTuple):
    batch: Batch
    change: Change

    @property
    def did_something(self) -> bool:
        change = self.change
        has_moved = change.claimed or change.readied or change.tallies.by_task
        batch = self.batch  # A step's result leads to nothing else.
        has_reports = batch.attempts or batch.streaks or batch.edits
        return bool(has_moved or has_reports or change.events or change.has_left_todos)


class _Doubt(NamedTuple):
    """A turn whose commit got no answer."""

    turn: int
    batch: Batch
    claimed: list[Claim]
    answers: list[Answer]
    error: CommitUnknown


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
        self._results = results
        self.knowledge = Knowledge(member, settings, built_in)
        self._is_draining = settings.drain
        self.fires = not settings.drain
        self.claims = True
        self.retires = False  # another node has replaced this one
        self.length = 0  # how long its turns have been taking, in microseconds
        self._start_allowance = rates.LEAST_ALLOWANCE
        self._ready_lanes = self.knowledge.ready_lanes
        self._served_last = dict.fromkeys(LaneKind, -1)  # so that every lane gets its turn
        self._doubt: _Doubt | None = None

    @property
    def in_doubt(self) -> bool:
        """Until it is settled, no other transaction may change the number of the last turn."""
        return self._doubt is not None

    @property
    def all_stored(self) -> bool:
        return not self._results.batch and not self.in_doubt

    def forget_doubt(self) -> None:
        """After the node was given up for dead."""
        self._doubt = None

    def look(self) -> Outlook:
        if self._doubt:
            self._settle_doubt(self._doubt)
        if self.retires:
            self.knowledge.withdraw()
        found = self.knowledge.look()
        self._results.set_clock(found.now)
        return found

    def _settle_doubt(self, doubt: _Doubt) -> None:
        """The number in our own row says whether the commit took effect."""
        if self._database.transact(lambda db: nodes.last_turn(db, self._member.id)) == doubt.turn:
            self._results.returned(doubt.claimed)
            send_answers(doubt.batch.requests, doubt.answers)
        else:
            self._results.put_back(doubt.batch)
        self._doubt = None

    def fail_overdue_requests(self) -> None:
        """While the database is away, jobs must not wait for it for ever."""
        self._results.requests.expire()
        if self._doubt:
            fail_overdue(self._doubt.batch.requests, self._doubt.error)

    # Whether there is anything to do.

    def next_due(self, found: Outlook) -> int | None:
        if self.knowledge.has_work_for_a_turn:
            return found.now
        return found.next_due(with_schedules=self.fires)

    def _lanes_in(self, found: Outlook) -> list[Lane]:
        return self.knowledge.ready_lanes_in(found) if self.claims else []

    def is_drained(self, found: Outlook) -> bool:
        """Nothing that this node could run is ready, running, or on its way to being either."""

        def is_under_way(db: Session) -> bool:
            jobs = outlook.under_way(db, self._database.app, found.now)
            coverage = self._member.catalog.coverage(db)
            may_follow = self.knowledge.own(jobs.dependent) and any(
                map(coverage.covers, jobs.needed)
            )
            return bool(may_follow or self.knowledge.own(jobs.active))

        def is_calm(found: Outlook) -> bool:
            return not found.is_due(self.next_due(found)) and not self._lanes_in(found)

        return is_calm(found) and not self._database.read(is_under_way) and is_calm(self.look())

    # Taking it.

    def take(self, found: Outlook, new_room: Callable[[], Room]) -> Turn | None:
        """The turn, if one was needed, once it is committed. It fills the last `new_room()`."""
        lanes = self._lanes_in(found)
        batch = self._results.take()
        is_due = found.is_due(self.next_due(found)) or lease_clock() >= self._member.renewal_due
        if not (batch or is_due or _has_room_for_any(new_room(), lanes)):
            return None
        try:
            change = self._commit(
                batch, found.now, lambda change: self._turn(change, found, batch, lanes, new_room())
            )
        except (DatabaseUnavailable, nodes.Reaped):
            raise
        except Exception as error:
            if batch.requests:
                self._store_apart(len(batch.requests))
            elif not (isinstance(error, DataRefused) and self._record_singly()):
                raise
            return self.take(self.look(), new_room)
        self._after_commit(change, batch)
        return Turn(batch, change)

    def take_short(self, now: int) -> Change | None:
        """Stores the waiting requests and nothing else, since their jobs stand still meanwhile.

        Steps need no Change. Requests that fail stay queued, for a whole turn to sort out.
        """
        queue, batch = self._results.requests, Batch()
        batch.requests = queue.take()
        asked = [pending.request for pending in batch.requests]
        try:
            are_stored = requests.store_if_steps(self._database, self._member.id, now, asked)
        except BaseException:
            queue.put_back(batch.requests)
            raise
        if not are_stored:
            return self._commit(batch, now, lambda change: None)
        send_answers(batch.requests, [Stored(request.number, None) for request in asked])
        return None

    def _commit(self, batch: Batch, now: int | None, rest: Callable[[Change], None]) -> Change:
        """Stores the batch's requests and does the rest, in one transaction, and then answers.

        If that fails, the batch is put back, or is kept until it is known how the commit went.
        """
        asked = [pending.request for pending in batch.requests]
        claimed: list[Claim] = []
        answers: list[Answer] = []

        def work(change: Change) -> None:  # a deadlock runs it again
            nonlocal claimed, answers
            answers = requests.store(change, self._member.id, asked)
            rest(change)
            claimed = change.claimed

        try:
            # A power cut that undoes a claim has ended its job too. It must not undo an outcome,
            # or a request that was answered.
            _, change = self._member.change(work, now, durable=None if batch else False)
        except CommitUnknown as error:
            self._doubt = _Doubt(self._member.turn, batch, claimed, answers, error)
            self.knowledge.forget()
            raise
        except BaseException:
            self._results.put_back(batch)
            self.knowledge.forget()  # it may have read its own changes
            raise
        send_answers(batch.requests, answers)
        if change.has_news_for_nodes:
            self._database.dialect.ring()
        return change

    def _store_apart(self, count: int) -> None:
        """A turn has failed, perhaps over one of its requests, and only that one must fail.

        They are the `count` oldest. They get a transaction of their own, and if that fails too,
        each half of them does.
        """
        queue, batch = self._results.requests, Batch()
        batch.requests = queue.take(count)
        try:
            self._commit(batch, None, lambda change: None)
        except (DatabaseUnavailable, nodes.Reaped):
            raise
        except Exception as error:
            if half := len(batch.requests) // 2:
                self._store_apart(half)
                self._store_apart(len(batch.requests) - half)
            else:
                for pending in batch.requests:
                    pending.fail(error)

    def _turn(
        self, change: Change, found: Outlook, batch: Batch, lanes: list[Lane], room: Room
    ) -> None:
        change.owner = self._member.id
        change.is_draining = self._is_draining
        change.start_allowance = max(self._start_allowance, 2 * self.length)
        runs.record(change, self._member.id, batch.attempts, batch.streaks)
        for edit in batch.edits:
            _edit_schedule(change, edit)
        self._do_what_is_due(change, found)
        for lane in self._in_turn(lanes, LaneKind.NEW)[:_ADMISSIONS]:
            admission.admit(change, lane)
            self._served_last[lane.kind] = lane.key
        change.flush()
        if not self.claims:
            return
        if change.readied:
            lanes = self.knowledge.own(self._ready_lanes.read(change.db))
        elif found.fronts:
            change.fronts = dict(found.fronts)
        for kind in _CLAIM_ORDER:
            for lane in self._in_turn(lanes, kind):
                if not room.wanted(lane):
                    break
                if taken := claims.claim_lane(change, lane, room, lanes):
                    change.claimed += taken
                    self._served_last[kind] = lane.key
        for lane in lanes if batch.holdups else ():
            if ids := [held_up.by for held_up in batch.holdups if held_up.lane_key == lane.key]:
                change.claimed += claims.claim_ahead(change, lane, ids, room)

    def _do_what_is_due(self, change: Change, found: Outlook) -> None:
        if self.knowledge.has_clock_stepped_back:
            clock.stepped_back(change)
        for placement, next_run in found.next_runs.items():
            if self.fires and found.is_due(next_run):
                firing.fire_due(change, placement)
        if found.is_due(found.next_for_rules):
            for rule in change.rules:
                rule.on_time()
        if found.is_due(found.next_job):
            transitions.release_due(change)
        if found.first_signal is not None:
            waits.deliver_signals(change)
        if found.is_due(found.next_timeout):
            waits.time_out(change)
        if found.first_todo is not None:
            backlog.work_off_oldest(change)
        if gates := self.knowledge.gates_to_open:
            backlog.work_off(change, [Todo(TodoKind.REVIEW_GATE, gate) for gate in gates])
        if lines := self.knowledge.lines_to_open:
            backlog.work_off(change, [Todo(TodoKind.OPEN_LINE, line) for line in lines])

    def _in_turn(self, lanes: list[Lane], kind: LaneKind) -> list[Lane]:
        """The lanes of one kind, beginning after the one that was served last."""
        last = self._served_last[kind]
        return sorted(
            (lane for lane in lanes if lane.kind is kind), key=lambda one: one.key <= last
        )

    def _after_commit(self, change: Change, batch: Batch) -> None:
        knowledge = self.knowledge
        knowledge.gates_to_open, knowledge.lines_to_open = [], []
        knowledge.has_clock_stepped_back = False
        if knowledge.stops:  # a cancelled job may be retried, and come back here
            for claim in (*change.claimed, *(one.attempt.claim for one in change.settled)):
                knowledge.stops.pop(claim.id, None)
        self._adapt_allowance(change)
        dialect = self._database.dialect
        was_synced = dialect.durable and (batch or dialect.is_server)
        if not was_synced and self._any_at_most_once(change.claimed):
            try:  # a claim that a power cut undid would let such a job start twice
                self._member.change(lambda change: None, durable=True)
            except DatabaseError:
                self._results.returned(change.claimed)
                raise

    def _adapt_allowance(self, change: Change) -> None:
        """On a machine so busy that no job starts in time, none would ever start."""
        ended = {one.outcome.kind for one in change.settled if one.attempt.claim.charges}
        if ended == {RETURNED}:
            self._start_allowance = min(2 * self._start_allowance, rates.MOST_ALLOWANCE)
        elif ended:
            self._start_allowance = max(self._start_allowance // 2, rates.LEAST_ALLOWANCE)

    def _any_at_most_once(self, claimed: list[Claim]) -> bool:
        known = self._member.catalog.known
        sorts = {(claim.task, claim.options) for claim in claimed}
        return any(job_rules(known[task].options, own).at_most_once for task, own in sorts)

    def _record_singly(self) -> bool:
        """The database has refused a value. If an outcome holds it, only that job fails.

        Says whether there was any outcome to try.
        """
        parts = self._results.take_singly()
        try:
            for index, part in enumerate(parts):
                try:
                    self._record(part)
                except DataRefused as error:
                    parts[index] = part.refused(error)
                    self._record(parts[index])
                parts[index] = Batch()
        finally:
            for part in parts:
                self._results.put_back(part)
        return bool(parts)

    def _record(self, part: Batch) -> None:
        def work(change: Change) -> None:
            runs.record(change, self._member.id, part.attempts)
            for edit in part.edits:
                _edit_schedule(change, edit)

        _, change = self._member.change(work)
        journal.turn([], change, [])


def _has_room_for_any(room: Room, lanes: list[Lane]) -> bool:
    one_of_each_kind = {lane.kind: lane for lane in lanes}
    return LaneKind.NEW in one_of_each_kind or any(map(room.wanted, one_of_each_kind.values()))


def _edit_schedule(change: Change, edit: EditSchedule) -> None:
    changes = dict(edit.changes)
    enabled = changes.pop("enabled", None)
    change.actor = Actor(Interface.JOB, f"a job of {edit.name}")
    try:
        if changes:
            switches.edit(change, edit.name, changes, by="its own job")
        if enabled is not None:
            switches.switch(change, edit.name, ON if enabled else OFF, by="its own job")
    except DatabaseError:
        raise
    except FuseeError as error:
        change.note(edit.name, "edited", f"its job's change was refused: {error}")
    change.actor = None
