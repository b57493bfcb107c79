"""`limit`, `rate` and a schedule's overlap: the jobs that share one pass the same gate.

A job is blocked at its gate until there is room, and then becomes ready with a place there. Places
are counted from the jobs themselves, never kept as a number that a crash could leave wrong. The
claim counts once more, and that count is the promise: being let through only gives a job its turn.

A job that no node would start leaves its gate and waits in its lane, so that it takes no place from
one that could use it. The claim sends it back, as it does any job whose gate has changed.

A job that was running when its task got a `key` has none, and only a worker could compute it. Until
it ends, it counts against every key.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from fusee.model.jobs.gates import UNKNOWN_KEY, room_under
from fusee.model.jobs.lanes import LANE_FACTS, Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.states import READY, RUNNING, SCHEDULED, WaitReason
from fusee.store.catalog import Terms
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import WAITS_FOR_RESOURCE
from fusee.store.jobs import gate_lines, rates, transitions
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.rules.base import Rule, without
from fusee.store.jobs.transitions import Locked
from fusee.store.todo import Todo, TodoKind

_MOST_READY = 2 * BATCH  # at one gate, so that counting them stays cheap under a wide limit
_SWEEP = 500
_AT_GATE = int(WaitReason.GATE)  # a plain number, since a turn compares thousands

J = TypeVar("J", bound=Job)


class Limits(Rule):
    counts_calls = True

    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._touched: set[int] = set()  # gates that may have room for a blocked job
        # For the gates that this transaction has locked and counted:
        self._room: dict[int, int] = {}  # how many more jobs may start
        self._placed: Counter[int] = Counter()  # how many have been let through, and not started

    def _gates_of(self, terms: Terms, jobs: Sequence[Job]) -> list[int]:
        base, unset = terms.gate_id, terms.key_of(None)
        return [base ^ (unset if job.limit_key is None else job.limit_key) for job in jobs]

    def _gated(self, jobs: Sequence[J]) -> list[tuple[Terms, Sequence[J]]]:
        return [(terms, own) for terms, own in self.change.by_terms(jobs) if terms.gate]

    def _expected(self, jobs: Sequence[Job]) -> dict[int, int]:
        """By job, the id of the gate that it must pass. Most batches have none."""
        gates: dict[int, int] = {}
        for terms, own in self._gated(jobs):
            gates.update(zip([job.id for job in own], self._gates_of(terms, own), strict=True))
        return gates

    # Noting where there may be room.

    def on_release(self, jobs: Sequence[Job]) -> None:
        self._touch(jobs)
        self._send_to_gates([job for job in jobs if job.gate is None])

    def on_arrive(self, jobs: Sequence[Job]) -> None:
        self._send_to_gates(jobs)

    on_revive = on_arrive

    def on_redeclare(self, jobs: Sequence[Job]) -> None:
        expected = self._expected(jobs)
        moved = [job.id for job in jobs if job.gate != expected.get(job.id)]
        stale = transitions.peek(self.change, moved)
        rows = [(job.id, expected.get(job.id)) for job in stale if job.state == RUNNING]
        rows += [(job.id, None) for job in stale if job.state == SCHEDULED]
        self.db.update("fusee_job", ["id", "gate"], rows)
        waiting = [job for job in stale if job.waits_for_room]
        transitions.let_through(self.change, waiting, with_place=False)
        self._send_to_gates(waiting)
        self._touch(jobs)

    def _touch(self, jobs: Sequence[Job]) -> None:
        self._touched.update([job.gate for job in jobs if job.gate is not None])

    def _send_to_gates(self, jobs: Sequence[Job]) -> None:
        """The claim would do it too, but by then later jobs could have taken their turn."""
        if not (gates := self._expected(jobs)):
            return
        ready = [
            job
            for terms, own in self._gated(transitions.peek(self.change, list(gates)))
            for job in own
            if job.state == READY
            and job.waits_for_room
            and not terms.lacks_keys(job.limit_key, job.unique_key)
        ]
        self.db.update("fusee_job", ["id", "gate"], [(job.id, gates[job.id]) for job in ready])
        transitions.block(self.change, ready, WaitReason.GATE)
        self._touched.update([gates[job.id] for job in ready])

    def on_leave(self, jobs: Sequence[Job]) -> None:
        self._touch(jobs)
        if not self.change.owner:
            jobs = [job for job in jobs if job.gate is not None and job.limit_key is None]
        for terms, own in self._gated(jobs):
            # A claim does not show that its job got a new gate while it ran.
            if ungated := [job for job in own if not job.gate]:
                self._touched.update(self._gates_of(terms, ungated))
            keyless = [job for job in own if job.limit_key is None] if terms.needs_key else []
            if any(map(_may_have_counted, keyless)):
                tasks = {job.task for job in keyless}
                self.change.todos += transitions.review_of(self.change, tasks)

    def on_time(self) -> None:
        self._touched.update(rates.forget_old(self.change))

    def on_todos(self, todos: Sequence[Todo]) -> None:
        self._touched.update([one.subject for one in todos if one.kind == TodoKind.OPEN_GATE])
        reviewed = [one.subject for one in todos if one.kind == TodoKind.REVIEW_GATE]
        self._touched.update(reviewed)
        if reviewed and self._has_unserved(reviewed):
            self._evict_strays(reviewed)

    def _has_unserved(self, gates: list[int]) -> bool:
        sql = (
            f"SELECT DISTINCT {LANE_FACTS} FROM fusee_job INDEXED BY fusee_job_gate "
            f"WHERE gate IN ? AND state = {READY}"
        )
        lanes = self.db.query(sql, gates)
        return not all(self.change.catalog.is_covered(self.db, tuple(facts)) for facts in lanes)

    def unflushed(self) -> list[Todo]:
        return [Todo(TodoKind.OPEN_GATE, gate) for gate in self._touched]

    # Starting.

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        expected = self._expected(claims)
        gated = [claim for claim in claims if claim.gate is not None or claim.id in expected]
        if not gated:
            return claims
        locked = self.change.locks.take(expected.values(), wait=False)
        if not self.change.locks.are_rules_current:
            self.change.passed_over += len(gated)
            return without(claims, {claim.id for claim in gated})
        strays = [claim for claim in gated if claim.gate != expected.get(claim.id)]
        blocked = self._regate(strays, expected)
        placed = without(claims, {claim.id for claim in blocked})
        uncounted = locked.difference(self._room)
        self._count(
            [
                (terms, uncounted.intersection([claim.gate for claim in own]))
                for terms, own in self._gated(placed)
            ]
        )
        room, passed_over = self._room, []
        starting: dict[int, int] = {}
        for claim in placed:
            if (gate := claim.gate) is None:
                continue
            if gate not in locked:
                passed_over.append(claim)
            elif (count := starting.get(gate, 0)) < room[gate]:
                starting[gate] = count + 1
            else:
                blocked.append(claim)
        transitions.block(self.change, blocked, WaitReason.GATE)
        self.change.passed_over += len(passed_over)
        return without(claims, {claim.id for claim in (*blocked, *passed_over)})

    def _regate(self, claims: list[Claim], expected: Mapping[int, int]) -> list[Claim]:
        """Gives jobs the gate that they have now. Returns those that must queue there."""
        self._touch(claims)
        for claim in claims:
            claim.gate = expected.get(claim.id)
        self.db.update("fusee_job", ["id", "gate"], [(claim.id, claim.gate) for claim in claims])
        return [claim for claim in claims if claim.gate is not None]

    def on_claim(self, claims: Sequence[Claim]) -> None:
        starts = []
        for terms, own in self._gated(claims):
            gates = self._gates_of(terms, own)
            for gate in gates:
                self._room[gate] -= 1
            if terms.gate and terms.gate.rate:
                by_gate = defaultdict(list)
                for gate, claim in zip(gates, own, strict=True):
                    by_gate[gate].append(claim)
                starts += [
                    rates.Starts(gate, terms.gate.rate, some) for gate, some in by_gate.items()
                ]
        rates.charge(self.change, starts)
        # More may be waiting only because so many were ready.
        if self._placed and max(self._placed.values()) >= BATCH:
            full = {gate for gate, count in self._placed.items() if count >= BATCH}
            self._touched.update(full.intersection([claim.gate for claim in claims]))

    def on_unclaim(self, claims: Sequence[Claim]) -> None:
        rates.refund(self.change, claims)

    # Letting blocked jobs through.

    def flush(self) -> None:
        """Only a node in its turn knows enough to do this. Others leave it a todo."""
        if not (self._touched and self.change.owner):
            return
        gates = self.change.locks.take(self._touched, wait=True)
        self._touched -= gates
        for gate in gates.intersection(self._room):
            del self._room[gate]
        firsts = self._front(gates, 1)
        strays = self._strays(firsts)
        if strays:
            firsts = [job for job in firsts if job.id not in strays]
            self._let_through(
                self._front(set(strays.values()), _share(BATCH, strays)), may_pass=False
            )
        passing = []
        all_taken: dict[int, Locked] = {}
        by_room = defaultdict(list)
        fronts = [
            (terms, dict(zip(self._gates_of(terms, own), own, strict=True)))
            for terms, own in self._gated(firsts)
        ]
        self._count(fronts)
        for _, first_at in fronts:
            for gate, job in first_at.items():
                room, placed = min(self._room[gate], _MOST_READY), self._placed.get(gate, 0)
                if room - placed == 1:
                    passing.append(job)
                elif room > placed:
                    by_room[room - placed].append(gate)
                elif room > 0:
                    all_taken[gate] = job
        self._give_way(self._evict_strays(list(all_taken)), all_taken)
        self._give_places(passing)
        for room, some in by_room.items():
            count = _share(room, some)
            front = self._front(some, count)
            self._let_through(front, may_pass=True)
            if count < room and len(front) >= count:
                self._touched.update(some)

    def _evict_strays(self, gates: list[int]) -> list[Locked]:
        """Takes the places from ready jobs whose queue has since been paused or lost its nodes.

        Returns the other ready jobs.
        """
        if not gates:
            return []
        rest = f"INDEXED BY fusee_job_gate WHERE gate IN ? AND state = {READY} LIMIT {_MOST_READY}"
        ready = transitions.select(self.change, rest, gates)
        strays = self._strays(ready)
        locked = transitions.try_lock(self.change, list(strays))
        evicted = [job for job in locked if job.state == READY]
        transitions.let_through(self.change, evicted, with_place=False)
        if strays:
            self._touched.update(gates)
        return [job for job in ready if job.id not in strays]

    def _give_way(self, ready: list[Locked], first_at: Mapping[int, Locked]) -> None:
        """Takes the places from ready jobs that rank below a blocked one.

        A run that is back from a durable wait ranks above any priority.
        """
        groups = self._gated([*ready, *first_at.values()] if ready else [])
        runs = [job.id for terms, own in groups if terms.holds_gate_in_waits for job in own]
        under_way = gate_lines.at_front(self.db, runs)

        def rank(job: Locked) -> tuple[bool, int]:
            return job.id in under_way, job.priority or 0

        outranked = [job.id for job in ready if rank(job) < rank(first_at[job.gate or 0])]
        locked = transitions.try_lock(self.change, outranked)
        still_ready = [job for job in locked if job.state == READY and job.gate in first_at]
        transitions.block(self.change, still_ready, WaitReason.GATE)

    def _front(self, gates: Collection[int], count: int) -> list[Locked]:
        gate_of = gate_lines.first_blocked(self.db, gates, count)
        jobs = transitions.try_lock(self.change, list(gate_of))
        jobs = [job for job in jobs if job.wait_reason == _AT_GATE and job.gate == gate_of[job.id]]
        if len(jobs) < len(gate_of):  # whoever has locked one may leave it as it is
            found = {job.id for job in jobs}
            self._touched.update([gate for job, gate in gate_of.items() if job not in found])
        return jobs

    def _strays(self, jobs: list[Locked]) -> dict[int, int]:
        """Those that have another gate now or that no live node would start, each with its gate."""
        expected, is_covered = self._expected(jobs), self.change.catalog.is_covered
        unserved = {
            facts for facts in {job.lane_facts for job in jobs} if not is_covered(self.db, facts)
        }
        return {
            job.id: job.gate
            for job in jobs
            if job.gate is not None
            and (job.gate != expected.get(job.id) or (unserved and job.lane_facts in unserved))
        }

    def _let_through(self, jobs: list[Locked], *, may_pass: bool) -> None:
        """Where nothing was counted, jobs may only leave."""
        strays = self._strays(jobs)
        leaving = [job for job in jobs if job.id in strays]
        transitions.let_through(self.change, leaving, with_place=False)
        self._touched.update(strays.values())
        if may_pass:
            self._give_places([job for job in jobs if job.id not in strays])

    def _give_places(self, jobs: list[Locked]) -> None:
        transitions.let_through(self.change, jobs, with_place=True)
        self._placed.update([job.gate for job in jobs if job.gate is not None])

    # Counting.

    def _count(self, groups: Sequence[tuple[Terms, Collection[int]]]) -> None:
        """Reads the usage of locked gates, for any number of tasks at once."""
        groups = [(terms, own) for terms, own in groups if own]
        if not groups:
            return
        running = self._read_places(groups)
        rate_at = {
            gate: terms.gate.rate
            for terms, own in groups
            if terms.gate and terms.gate.rate
            for gate in own
        }
        renamed = {
            gate ^ terms.gate_id ^ former: gate
            for terms, own in groups
            for former in terms.former_gate_ids
            for gate in own
            if gate in rate_at
        }
        rates.move(self.change, renamed)
        recent = rates.recent_starts(self.change, rate_at)
        in_use = running.keys() | recent.keys()
        for terms, own in groups:
            assert terms.gate is not None
            limit, rate = terms.gate.limit, terms.gate.rate
            everywhere = running[terms.gate_id ^ UNKNOWN_KEY] if terms.needs_key else 0
            self._room |= dict.fromkeys(own, room_under(limit, rate, everywhere, 0))
            for gate in in_use.intersection(own):
                self._room[gate] = room_under(
                    limit, rate, everywhere + running[gate], recent.get(gate, 0)
                )

    def _read_places(self, groups: Sequence[tuple[Terms, Collection[int]]]) -> Counter[int]:
        """Brings `_placed` up to date, and returns how many jobs are running at each gate."""
        gates = [gate for _, own in groups for gate in own]
        keyless = [terms.gate_id ^ UNKNOWN_KEY for terms, _ in groups if terms.needs_key]
        running: Counter[int] = Counter()
        for gate in self._placed.keys() & gates:
            del self._placed[gate]
        for gate, state, count in self.db.query(
            "SELECT gate, state, count(*) FROM fusee_job INDEXED BY fusee_job_gate "
            f"WHERE gate IN ? AND state <= {RUNNING} GROUP BY gate, state",
            gates + keyless,
        ):
            if state == RUNNING:
                running[gate] = count
            else:
                self._placed[gate] = count
        if held := [gate for terms, own in groups if terms.holds_gate_in_waits for gate in own]:
            sql = "SELECT gate FROM fusee_wait INDEXED BY fusee_wait_gate WHERE gate IN ?"
            running.update(self.db.column(sql, held))
        if sharing := [gate for terms, own in groups if terms.resources for gate in own]:
            sql = "SELECT gate FROM fusee_job INDEXED BY fusee_job_gate WHERE gate IN ?"
            self._placed.update(self.db.column(f"{sql} AND {WAITS_FOR_RESOURCE}", sharing))
        return running


def _share(room: int, gates: Collection[int]) -> int:
    """How many jobs to read at each of the gates, so that one transaction stays short."""
    return min(room, max(1, 2 * BATCH // len(gates)))


def _may_have_counted(keyless: Job) -> bool:
    """Whether a job that has no key yet may have been running, and so counted against every key."""
    return isinstance(keyless, Claim) and (keyless.gate is not None or not keyless.keys_only)


def gates_after(db: Session, app: str, gate: int) -> tuple[list[int], int | None]:
    """For a node that looks at all gates in turn: the app's next few, and where to go on."""
    sql = "SELECT gate, id FROM fusee_job INDEXED BY fusee_job_gate WHERE gate > ? ORDER BY gate"
    rows = db.query(f"{sql} LIMIT {_SWEEP}", gate)
    reached = rows[-1][0] if len(rows) == _SWEEP else None
    one_job_at = dict(rows)  # The index does not have the app, and each row is on another page.
    sql = "SELECT gate FROM fusee_job NOT INDEXED WHERE id IN ? AND app <> ?"
    of_others = db.column(sql, list(one_job_at.values()), app) if rows else []
    return sorted(one_job_at.keys() - of_others), reached
