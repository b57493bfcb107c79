"""`uses` and a schedule's `group`: limits and rates that several tasks share.

A job that waits for nothing else stands in a line, and `model/jobs/resources.py` says how many at
the front of each line have room. Those are ready, and the rest are blocked. Both kinds stay in line
until they start, so room that is meant for one job is not given to another meanwhile.

The claim asks again under a lock, and that answer is the promise. All of an app's resources have
one lock, so a job takes those that it uses together.

A job that no node would start leaves its line and waits in its lane. The claim sends it back.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fusee.model.calls import keys
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.jobs.resources import Line, Resource, Usage, allot
from fusee.model.states import READY, WaitReason
from fusee.store import resource_lines, resources
from fusee.store.catalog import Terms
from fusee.store.jobs import rates, transitions
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.rules.base import Rule, without
from fusee.store.jobs.transitions import Locked
from fusee.store.todo import Todo, TodoKind

_MOST_READY = BATCH  # in one line, so that a turn stays short under a wide limit


class _Front(NamedTuple):
    """The start of one line."""

    line: int
    resources: tuple[Resource, ...]
    waiters: list[resource_lines.Waiter]


@lru_cache(maxsize=64)
def lock_id(app: str) -> int:
    """The gate that stands for all resources, as a lock and in a todo."""
    return keys.number_for({"app": app, "resources": True})


@lru_cache(maxsize=4096)
def _line_id(task: str, lane: Lane, used: tuple[Resource, ...]) -> int:
    return keys.number_for([task, lane.key, [resource.name for resource in used]])


class Resources(Rule):
    counts_calls = True

    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._is_touched = False  # a blocked job may have room
        self._has_more = False  # some line had room for more jobs than were read
        self._allotted: dict[int, int] | None = None  # the jobs that have room, with their lines

    def _touch(self) -> None:
        self._is_touched, self._allotted = True, None

    def _using(self, jobs: Sequence[Job]) -> list[int]:
        groups = self.change.by_terms(jobs)
        return [job.id for terms, own in groups if terms.resources for job in own]

    def _terms(self, job: Job) -> Terms:
        return self.change.catalog.terms(self.db, job.task, job.options)

    # Joining and leaving a line.

    def on_arrive(self, jobs: Sequence[Job]) -> None:
        """The claim would do it too, but a long backlog would hold up its lane until then."""
        lines, ready = {}, []
        for job in transitions.lock(self.change, self._using(jobs)):
            terms = self._terms(job)
            is_next = job.waits_for_room and job.wait_reason != WaitReason.GATE
            if is_next and not terms.lacks_keys(job.limit_key, job.unique_key):
                lines[job.id] = _line_id(job.task, job.lane, terms.resources)
                ready.append(job)
        if ready:
            resource_lines.enter(self.db, self.change.app, lines)
            transitions.block_in_place(self.change, ready, WaitReason.RESOURCE)
            self._touch()

    on_release = on_revive = on_arrive

    def on_redeclare(self, jobs: Sequence[Job]) -> None:
        waiting = transitions.peek(self.change, [job.id for job in jobs])
        self._evict([job for job in waiting if job.waits_for_room])
        self.on_arrive(jobs)

    def _evict(self, jobs: list[Locked]) -> None:
        resource_lines.leave(self.db, [job.id for job in jobs])
        blocked = [job for job in jobs if job.wait_reason == WaitReason.RESOURCE]
        # Each gives up its place at its gate too, which a job that can start may be waiting for.
        transitions.let_through(self.change, blocked, with_place=False)
        transitions.announce_leave(self.change, blocked)

    def on_leave(self, jobs: Sequence[Job]) -> None:
        if ids := self._using(jobs):
            resource_lines.leave(self.db, ids)
            self._touch()

    def on_time(self) -> None:
        if any(row.over().rate for row in self.change.catalog.resources(self.db).values()):
            self._touch()  # a start may have stopped counting against its rate

    def on_todos(self, todos: Sequence[Todo]) -> None:
        own, kinds = lock_id(self.change.app), (TodoKind.OPEN_GATE, TodoKind.REVIEW_GATE)
        if any(todo.subject == own and todo.kind in kinds for todo in todos):
            self._touch()

    def unflushed(self) -> list[Todo]:
        is_left = self._is_touched or (self._has_more and self.change.claimed)
        return [Todo(TodoKind.OPEN_GATE, lock_id(self.change.app))] if is_left else []

    # Starting.

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        change = self.change
        lines: dict[int, int] = {}
        for terms, own in change.by_terms(claims):
            for claim in own if terms.resources else ():
                lines[claim.id] = _line_id(claim.task, lane, terms.resources)
        if not lines:
            return claims
        if not (self._lock(wait=False) and change.locks.are_rules_current):
            change.passed_over += len(lines)
            return without(claims, lines)
        allotted = self._allotted or {}
        if others := {job: line for job, line in lines.items() if allotted.get(job) != line}:
            resource_lines.enter(self.db, change.app, others)
            allotted = self._allot()
        blocked = [claim for claim in claims if claim.id in lines and claim.id not in allotted]
        transitions.block_in_place(change, blocked, WaitReason.RESOURCE)
        return without(claims, {claim.id for claim in blocked})

    def on_claim(self, claims: Sequence[Claim]) -> None:
        by_rate: dict[Resource, list[Claim]] = defaultdict(list)
        for terms, own in self.change.by_terms(claims):
            for resource in terms.resources:
                if resource.rate:
                    by_rate[resource] += own
        resource_lines.leave(self.db, self._using(claims))
        starts = [
            rates.Starts(resources.gate_id(self.change.app, one.name), one.rate, own)
            for one, own in by_rate.items()
            if one.rate
        ]
        rates.charge(self.change, starts)

    # Giving out room.

    def _lock(self, *, wait: bool) -> bool:
        return bool(self.change.locks.take([lock_id(self.change.app)], wait=wait))

    def flush(self) -> None:
        """Only a node in its turn knows enough to do this. Others leave it a todo."""
        if self._is_touched and self.change.owner and self._lock(wait=True):
            self._allot()

    def _allot(self) -> dict[int, int]:
        """Makes the jobs that have room ready, and returns them with their lines."""
        self._is_touched = self._has_more = False
        used = self._served_lines()
        usage = self._usage(list(used.values()))
        fronts = [self._front(line, own, usage) for line, own in used.items()]
        lines = [Line(front.resources, [one.rank for one in front.waiters]) for front in fronts]
        allotted: dict[int, int] = {}
        blocked = []
        for front, count in zip(fronts, allot(lines, usage), strict=True):
            self._has_more |= count == _MOST_READY
            served = front.waiters[:count]
            allotted |= {one.job: front.line for one in served}
            blocked += [one.job for one in served if one.wait_reason]
        if not transitions.unblock(self.change, blocked, WaitReason.RESOURCE):
            self._is_touched = True  # whoever has locked one may leave it as it is
        self._allotted = allotted
        return allotted

    def _served_lines(self) -> dict[int, tuple[Resource, ...]]:
        """The lines whose jobs some node would start. A batch of the others' jobs leaves."""
        change, app = self.change, self.change.app
        firsts = dict(resource_lines.first_waiters(self.db, app))
        jobs = {job.id: job for job in transitions.peek(change, list(firsts.values()))}
        served = {}
        for line, first in firsts.items():
            if (job := jobs.get(first)) and self._belongs(job, line):
                served[line] = self._terms(job).resources
            else:
                self._evict_strays(line)
        return served

    def _belongs(self, job: Locked, line: int) -> bool:
        used = self._terms(job).resources
        is_in_line = job.state == READY or job.wait_reason == WaitReason.RESOURCE
        return (
            is_in_line
            and line == _line_id(job.task, job.lane, used)
            and self.change.catalog.is_covered(self.db, job.lane_facts)
        )

    def _evict_strays(self, line: int) -> None:
        front = resource_lines.front_of(self.db, self.change.app, line, BATCH)
        resource_lines.leave(self.db, [one.job for one in front if one.state is None])
        jobs = transitions.try_lock(self.change, [one.job for one in front])
        self._evict([job for job in jobs if not self._belongs(job, line)])
        self._is_touched = True

    def _usage(self, used: list[tuple[Resource, ...]]) -> dict[str, Usage]:
        change, catalog = self.change, self.change.catalog
        wanted = {resource.name: resource for own in used for resource in own}
        usage = {name: Usage() for name in wanted}
        if any(len(own) > 1 or own[0].shared_by for own in used):
            for name, holders in resource_lines.holders(self.db, catalog).items():
                # A durable wait can last for days, so no place is kept empty until it ends.
                ranks = [one.rank for one in holders if not one.is_suspended]
                tasks = {one.task for one in holders}
                usage[name] = Usage(len(holders), holders=ranks, tasks=frozenset(tasks))
        elif any(resource.limit for resource in wanted.values()):
            for name, running in resource_lines.running_by_resource(self.db, catalog).items():
                usage[name] = Usage(running)
        rated = {
            resources.gate_id(change.app, one.name): one for one in wanted.values() if one.rate
        }
        periods = {gate: one.rate for gate, one in rated.items() if one.rate}
        for gate, count in rates.recent_starts(change, periods).items():
            usage[rated[gate].name].recent_starts = count
        return usage

    def _front(self, line: int, used: tuple[Resource, ...], usage: dict[str, Usage]) -> _Front:
        """All its jobs that could have room, and the first one that has none."""
        room = min(usage[resource.name].room(resource) for resource in used)
        count = min(max(room, 0) + 1, _MOST_READY)
        front = resource_lines.front_of(self.db, self.change.app, line, count)
        waiting = [
            one for one in front if one.state == READY or one.wait_reason == WaitReason.RESOURCE
        ]
        if len(waiting) < len(front):
            self._evict_strays(line)
        return _Front(line, used, waiting)
