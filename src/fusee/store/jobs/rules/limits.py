"""`limit`, `rate` and a schedule's overlap: the jobs that share one pass the same gate.

A job is blocked at its gate until there is room, and then becomes ready with a place there. Places
are counted from the jobs themselves, never kept as a number that a crash could leave wrong. The
claim counts once more, and that count is the promise: being let through only gives a job its turn.

A job that no node would start leaves its gate and waits in its lane, so that it takes no place from
one that could use it. The claim sends it back, as it does any job whose gate has changed.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fusee.model.jobs.gates import Gate
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import Claim
from fusee.model.states import READY, RUNNING, WaitReason
from fusee.store.db import schema
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import rates, transitions
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.rules.base import Rule, without
from fusee.store.jobs.transitions import Locked
from fusee.store.todo import Todo, TodoKind

_MOST_READY = 2 * BATCH  # at one gate, so that counting them stays cheap under a wide limit
_SWEEP = 500


@dataclass(slots=True)
class _Usage:
    running: int = 0
    ready: int = 0
    recent_starts: int = 0

    def room(self, gate: Gate) -> int:
        """How many more jobs may start now."""
        room = gate.limit - self.running if gate.limit else _MOST_READY
        return min(room, rates.count_of(gate.rate) - self.recent_starts) if gate.rate else room


class Limits(Rule):
    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._touched: set[int] = set()  # gates that may have room for a blocked job
        self._locks: set[int] = set()
        self._usage: dict[int, _Usage] = {}  # of gates that this transaction has locked
        self._gates: dict[tuple[str, str | None], Gate | None] = {}
        self._has_latest_rules: bool | None = None

    def _gate_of(self, task: str, options: str | None) -> Gate | None:
        """As it is declared and edited now, which the job's producer may not have known."""
        if (task, options) not in self._gates:
            rules = self.change.catalog.start_rules(self.db, task)
            self._gates[task, options] = rules.gate(options) if rules else None
        return self._gates[task, options]

    def _gate_id(self, job: Job) -> int | None:
        gate = self._gate_of(job.task, job.options)
        return gate.id(self.change.app, job.limit_key) if gate else None

    def _expected(self, jobs: Sequence[Job]) -> dict[int, int]:
        """By job, the id of the gate that it must pass. Most batches have none."""
        bases = {}
        for kind in {(job.task, job.options) for job in jobs}:
            if gate := self._gate_of(*kind):
                bases[kind] = gate.id(self.change.app, None)
        if not bases:
            return {}
        return {
            job.id: base ^ (job.limit_key or 0)
            for job in jobs
            if (base := bases.get((job.task, job.options))) is not None
        }

    # Noting where there may be room.

    def on_release(self, jobs: Sequence[Job]) -> None:
        self._touch(jobs)
        self._send_to_gates([job for job in jobs if job.gate is None])

    def on_revive(self, jobs: Sequence[Job]) -> None:
        self._send_to_gates(jobs)

    def _touch(self, jobs: Sequence[Job]) -> None:
        self._touched.update([job.gate for job in jobs if job.gate is not None])

    def _send_to_gates(self, jobs: Sequence[Job]) -> None:
        """The claim would do it too, but by then later jobs could have taken their turn."""
        if not (gates := self._expected(jobs)):
            return
        ready = [
            job
            for job in transitions.peek(self.change, list(gates))
            if job.state == READY and job.lane_kind != LaneKind.NEW and not self._lacks_key(job)
        ]
        self.db.update("fusee_job", ["id", "gate"], [(job.id, gates[job.id]) for job in ready])
        transitions.block(self.change, ready, WaitReason.GATE)
        self._touched.update([gates[job.id] for job in ready])

    def _lacks_key(self, job: Job) -> bool:
        rules = self.change.catalog.start_rules(self.db, job.task)
        return job.limit_key is None and rules is not None and rules.task.keyed

    def on_leave(self, jobs: Sequence[Job]) -> None:
        gates = {job.gate for job in jobs if job.gate is not None}
        if self.change.owner:  # a claim does not show that its job got a new gate while it ran
            gates.update(self._expected(jobs).values())
        self._touched |= gates

    def on_time(self) -> None:
        self._touched.update(rates.forget_old(self.change))

    def on_todos(self, todos: Sequence[Todo]) -> None:
        self._touched.update([one.subject for one in todos if one.kind == TodoKind.OPEN_GATE])
        reviewed = [one.subject for one in todos if one.kind == TodoKind.REVIEW_GATE]
        self._touched.update(reviewed)
        self._evict_strays(reviewed)

    def unflushed(self) -> list[Todo]:
        return [Todo(TodoKind.OPEN_GATE, gate) for gate in self._touched]

    # Starting.

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        expected = self._expected(claims)
        gated = [claim for claim in claims if claim.gate is not None or claim.id in expected]
        if not gated:
            return claims
        placed = [claim for claim in gated if claim.gate == expected.get(claim.id)]
        locked = self._lock({claim.gate for claim in placed if claim.gate is not None}, wait=False)
        if not self._rules_are_current():
            self.change.passed_over += len(gated)
            return without(claims, {claim.id for claim in gated})
        blocked = self._regate([claim for claim in gated if claim.gate != expected.get(claim.id)])
        gates = {claim.gate: claim for claim in placed if claim.gate in locked}
        self._count({gate: job for gate, job in gates.items() if gate not in self._usage and gate})
        starting: Counter[int] = Counter()
        passed_over = []
        for claim in placed:
            gate = self._gates[claim.task, claim.options]
            assert gate is not None and claim.gate is not None
            if claim.gate not in locked:
                passed_over.append(claim)
            elif starting[claim.gate] < self._usage[claim.gate].room(gate):
                starting[claim.gate] += 1
            else:
                blocked.append(claim)
        transitions.block(self.change, blocked, WaitReason.GATE)
        self.change.passed_over += len(passed_over)
        return without(claims, {claim.id for claim in (*blocked, *passed_over)})

    def _regate(self, claims: list[Claim]) -> list[Claim]:
        """Gives jobs the gate that they have now. Returns those that must queue there."""
        self._touch(claims)
        for claim in claims:
            claim.gate = self._gate_id(claim)
        self.db.update("fusee_job", ["id", "gate"], [(claim.id, claim.gate) for claim in claims])
        return [claim for claim in claims if claim.gate is not None]

    def _rules_are_current(self) -> bool:
        """An edit may have been committed since this node last looked."""
        if self._has_latest_rules is None:
            self._has_latest_rules = self.change.catalog.is_current(self.db)
        return self._has_latest_rules

    def on_claim(self, claims: Sequence[Claim]) -> None:
        by_gate = defaultdict(list)
        for claim in claims if self._usage else ():
            if claim.gate is not None:
                by_gate[claim.gate].append(claim)
        starts = []
        for gate_id, own in by_gate.items():
            usage, gate = self._usage[gate_id], self._gates[own[0].task, own[0].options]
            if usage.ready >= BATCH:  # more may be waiting only because so many were ready
                self._touched.add(gate_id)
            usage.running += len(own)
            usage.ready -= len(own)
            if gate and gate.rate:
                usage.recent_starts += len(own)
                starts.append(rates.Starts(gate_id, gate.rate, own))
        rates.charge(self.change, starts)

    def on_unclaim(self, claims: Sequence[Claim]) -> None:
        rates.refund(self.change, claims)

    # Letting blocked jobs through.

    def flush(self) -> None:
        """Only a node in its turn knows enough to do this. Others leave it a todo."""
        if not (self._touched and self.change.owner):
            return
        # Waiting for a lock while holding others could deadlock with another node.
        gates = self._lock(self._touched, wait=not self._locks)
        self._touched -= gates
        firsts = {job.gate: job for job in self._front(gates, 1) if job.gate is not None}
        strays = {gate for gate, job in firsts.items() if not self._belongs(job)}
        self._count({gate: job for gate, job in firsts.items() if gate not in strays})
        by_room = defaultdict(list)
        all_taken = []
        for gate_id, job in firsts.items():
            if gate_id in strays:
                by_room[BATCH].append(gate_id)
                continue
            usage, gate = self._usage[gate_id], self._gates[job.task, job.options]
            assert gate is not None
            room = min(usage.room(gate), _MOST_READY)
            by_room[room - usage.ready].append(gate_id)
            if 0 < room <= usage.ready:
                all_taken.append(gate_id)
        self._evict_strays(all_taken)
        for room, some in by_room.items():
            if room == 1:
                self._let_through([firsts[gate] for gate in some])
            elif room > 1:
                count = min(room, max(1, 2 * BATCH // len(some)))
                front = self._front(some, count)
                self._let_through(front, strays)
                if count < room and len(front) >= count:
                    self._touched.update(some)

    def _evict_strays(self, gates: list[int]) -> None:
        """Takes the places from ready jobs whose queue has since been paused or lost its nodes."""
        if not gates:
            return
        rest = f"INDEXED BY fusee_job_gate WHERE gate IN ? AND state = {READY} LIMIT {_MOST_READY}"
        ready = transitions.select(self.change, rest, gates)
        strays = [job for job in ready if not self._belongs(job)]
        locked = transitions.try_lock(self.change, [job.id for job in strays])
        evicted = [job for job in locked if job.state == READY]
        transitions.let_through(self.change, evicted, with_place=False)
        if strays:
            self._touched.update(gates)

    def _front(self, gates: Collection[int], count: int) -> list[Locked]:
        ids = self.db.first_blocked(list(gates), count) if gates else []
        jobs = transitions.try_lock(self.change, ids)
        jobs = [job for job in jobs if job.wait_reason == WaitReason.GATE and job.gate in gates]
        if len(jobs) < len(ids):  # whoever has locked one may leave it as it is
            self._touched.update(gates)
        return jobs

    def _belongs(self, job: Locked) -> bool:
        """Whether this is still its gate, and some live node would start it."""
        return job.gate == self._gate_id(job) and self.change.catalog.is_covered(
            self.db, job.lane_facts
        )

    def _let_through(self, jobs: list[Locked], strays: Collection[int] = ()) -> None:
        """At the `strays` gates nothing was counted, so jobs there may only leave."""
        passing, leaving = [], []
        for job in jobs:
            assert job.gate is not None
            if not self._belongs(job):
                leaving.append(job)
                self._touched.add(job.gate)
            elif job.gate not in strays:
                passing.append(job)
                self._usage[job.gate].ready += 1
        transitions.let_through(self.change, passing, with_place=True)
        transitions.let_through(self.change, leaving, with_place=False)

    # Counting.

    def _lock(self, gates: Iterable[int], *, wait: bool) -> set[int]:
        """The gates that are locked now. One row stands for many of them."""
        gates = set(gates)
        if not self.db.dialect.is_server:
            return gates
        if rows := sorted({gate % schema.GATE_ROWS for gate in gates} - self._locks):
            sql = "SELECT id FROM fusee_gate NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE"
            self._locks.update(self.db.column(sql if wait else f"{sql} SKIP LOCKED", rows))
            self._has_latest_rules = None
        return {gate for gate in gates if gate % schema.GATE_ROWS in self._locks}

    def _count(self, job_at: Mapping[int, Job]) -> None:
        """Reads the usage of locked gates. Each comes with a job, which tells its rate."""
        if not job_at:
            return
        usage = {gate: _Usage() for gate in job_at}
        for gate, state, count in self.db.query(
            "SELECT gate, state, count(*) FROM fusee_job INDEXED BY fusee_job_gate "
            f"WHERE gate IN ? AND state <= {RUNNING} GROUP BY gate, state "
            # A schedule's run is still under way while it is in a durable wait.
            f"UNION ALL SELECT gate, {RUNNING}, count(*) FROM fusee_wait "
            "INDEXED BY fusee_wait_gate WHERE gate IN ? GROUP BY gate",
            list(job_at),
            list(job_at),
        ):
            if state == RUNNING:
                usage[gate].running += count
            else:
                usage[gate].ready = count
        rated = {
            gate_id: gate.rate
            for gate_id, job in job_at.items()
            if (gate := self._gates[job.task, job.options]) and gate.rate
        }
        for gate, count in rates.recent_starts(self.change, rated).items():
            usage[gate].recent_starts = count
        self._usage |= usage


def regate_running(change: Change, tasks: Collection[str]) -> None:
    """After their tasks' limits have changed, running jobs count at their new gates."""
    if not tasks:
        return
    db, catalog = change.db, change.catalog
    catalog.forget()
    # This waits for the claims that are under way, and later ones see that the rules have changed.
    db.query("SELECT id FROM fusee_gate NOT INDEXED WHERE id >= 0 ORDER BY id FOR UPDATE")
    sql = (
        "SELECT id, task FROM fusee_job INDEXED BY fusee_job_due "
        f"WHERE {schema.in_state(RUNNING)} AND app = ?"
    )
    running = [job for job, task in db.query(sql, change.app) if task in tasks]
    new_gates = {}
    for job in transitions.peek(change, running):
        rules = catalog.start_rules(db, job.task)
        gate = rules.gate(job.options) if rules else None
        if job.gate != (gate_id := gate.id(change.app, job.limit_key) if gate else None):
            new_gates[job.id] = gate_id
    moving = [job for job in transitions.lock(change, list(new_gates)) if job.state == RUNNING]
    db.update("fusee_job", ["id", "gate"], [(job.id, new_gates[job.id]) for job in moving])


def gates_after(db: Session, app: str, gate: int) -> tuple[list[int], int | None]:
    """For a node that looks at all gates in turn: the app's next few, and where to go on."""
    sql = "SELECT gate, app FROM fusee_job INDEXED BY fusee_job_gate WHERE gate > ? ORDER BY gate"
    rows = db.query(f"{sql} LIMIT {_SWEEP}", gate)
    reached = rows[-1][0] if len(rows) == _SWEEP else None
    return sorted({gate for gate, owner in rows if owner == app}), reached
