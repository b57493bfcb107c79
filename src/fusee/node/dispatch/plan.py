"""Plans one turn's work: which job goes to which worker. It changes nothing until dispatched."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice

from fusee.model import limits
from fusee.model.declarations.tasks import CONCURRENT, THREADED, JobRules, TaskSpec
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import Claim
from fusee.node.dispatch.costs import BYTES_A_MICROSECOND, TURN_JOBS, Costs
from fusee.node.dispatch.workers import Worker
from fusee.node.settings import Settings

_RESERVED_SPARE = 64  # runs that are read beyond the room, to learn how many workers are missing
_ALONE = 0.0  # in place of the cost of a job that cannot be in a slice with others

_Sort = tuple[str, str | None]  # a job's task and its own options


@dataclass(slots=True)
class Assignment:
    """The jobs that one worker is to get."""

    worker: Worker
    is_reserved: bool
    is_async: bool
    is_shared: bool  # other jobs may join these, or wait behind them
    claims: list[Claim] = field(default_factory=list)
    cost: float = 0.0
    size: int = 0  # for an event loop: the bytes of arguments that it has, and is to get


@dataclass(slots=True)
class Shortage:
    """How often a job found no worker, which tells the pool how to grow."""

    queued: int = 0
    reserved_slow: int = 0
    reserved_quick: int = 0


class DispatchPlan:
    def __init__(
        self,
        workers: Collection[Worker],
        known: Mapping[str, TaskSpec],
        rules: Callable[[str, str | None], JobRules],
        costs: Costs,
        settings: Settings,
    ) -> None:
        self._known = known
        self._rules = rules
        self._costs = costs
        self._settings = settings
        self._budget = costs.budget
        usable = [worker for worker in workers if worker.usable]
        # The one that worked last is taken first, so that spare ones stay idle and can leave.
        self._idle = sorted((w for w in usable if not w.busy), key=lambda w: w.idle_since)
        self._nearly_done = [
            w for w in usable if len(w.slices) == 1 and w.quick and not w.is_reserved
        ]
        self._event_loops = [
            Assignment(w, w.is_reserved, is_async=True, is_shared=True, size=w.size_of_tasks)
            for w in usable
            if w.tasks and not w.exclusive
        ]
        self._open_slice: dict[bool, Assignment | None] = {False: None, True: None}  # by reserved
        self._jobs_left = TURN_JOBS
        self._is_pool_full = False
        self.pool_room = settings.workers - sum(w.busy and not w.is_reserved for w in workers)
        self.assignments = list(self._event_loops)
        self.shortage = Shortage()

    def wanted(self, lane: Lane) -> int:
        if self._jobs_left <= 0:
            return 0
        if lane.is_reserved:
            room = self._wanted_reserved(lane)
        elif lane.kind is not LaneKind.FUNCTIONS:
            room = 0
        else:
            room = 0 if self._is_pool_full else self._wanted_functions(lane)
        return max(0, min(room, self._jobs_left))

    def _wanted_reserved(self, lane: Lane) -> int:
        return self._room_for(lane, len(self._idle)) + _RESERVED_SPARE

    def _wanted_functions(self, lane: Lane) -> int:
        has_room = self.pool_room > 0
        workers = min(len(self._idle), self.pool_room) if has_room else len(self._nearly_done)
        room = self._room_for(lane, workers)
        if not (room or self._open_slice[False]):
            self.shortage.queued += 1
            return 0
        return room + 1  # the last shows whether more workers are needed

    def _room_for(self, lane: Lane, workers: int) -> int:
        """How many of the lane's jobs should fit into these free workers and the busy ones."""
        is_reserved, time = lane.is_reserved, workers * self._budget
        if open_slice := self._open_slice[is_reserved]:
            time += self._budget - open_slice.cost
        loops = [one for one in self._event_loops if one.is_reserved == is_reserved]
        in_slices = int(time / self._costs.of_lane.get(lane, self._budget))
        return max(workers, in_slices) + sum(map(self._loop_room, loops))

    def assign(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        is_reserved = lane.is_reserved
        sorts = {(claim.task, claim.options) for claim in claims}
        base_costs = {sort: self._cost_in_slice(*sort) for sort in sorts}
        sharing = {sort for sort in sorts if self._may_share_a_loop(*sort)}
        assigned: list[Claim] = []
        spent, index = 0.0, 0
        while index < len(claims):
            claim, first = claims[index], index
            cost = base_costs[claim.task, claim.options]
            if cost != _ALONE:
                cost += claim.size / BYTES_A_MICROSECOND
                if open_slice := self._open_slice[is_reserved]:
                    cost_before = open_slice.cost
                    index = self._fill(open_slice, claims, index, base_costs)
                    spent += open_slice.cost - cost_before
            elif sharing:
                index = self._fill_loops(is_reserved, claims, index, sharing)
                spent += (index - first) * self._budget
            if index == first:  # it did not fit into the open slice, or into an event loop
                index += 1
                if self._assign_one(claim, is_reserved, cost):
                    spent += self._budget if cost == _ALONE else min(cost, self._budget)
                elif is_reserved:  # so that the pool learns how many workers are missing
                    continue
                else:
                    self._is_pool_full |= lane.kind is LaneKind.FUNCTIONS
                    break
            assigned += claims[first:index]
        if assigned:
            self._costs.of_lane[lane] = spent / len(assigned)
        self._jobs_left -= len(assigned)
        return assigned

    def _fill(
        self,
        open_slice: Assignment,
        claims: list[Claim],
        start: int,
        base_costs: dict[_Sort, float],
    ) -> int:
        """Adds jobs to a slice for as long as they fit. Returns the index of the next one."""
        room, end = self._budget - open_slice.cost, start
        only_cost = next(iter(base_costs.values())) if len(base_costs) == 1 else None
        for claim in islice(claims, start, None):
            base = base_costs[claim.task, claim.options] if only_cost is None else only_cost
            cost = base + claim.size / BYTES_A_MICROSECOND
            if cost > room or base == _ALONE or claim.suspect:
                break
            room -= cost
            end += 1
        open_slice.claims += claims[start:end]
        open_slice.cost = self._budget - room
        return end

    def _cost_in_slice(self, task: str, options: str | None) -> float:
        if self._known[task].kind in CONCURRENT or self._rules(task, options).at_most_once:
            return _ALONE
        return self._costs.of.get(task, self._costs.of_unmeasured)

    def _assign_one(self, claim: Claim, is_reserved: bool, cost: float) -> bool:
        is_async = self._known[claim.task].kind in CONCURRENT
        if is_async:
            is_shared = self._may_share_a_loop(claim.task, claim.options)
            is_shared = is_shared and not self._is_suspect_thread(claim)
        else:
            is_shared = cost != _ALONE and not claim.suspect
        worker = self._take_worker(is_reserved, may_wait=is_shared and not is_async)
        if worker is None:
            self._note_shortage(claim, is_reserved, is_async, is_shared)
            return False
        assignment = Assignment(worker, is_reserved, is_async, is_shared, [claim], cost, claim.size)
        self.assignments.append(assignment)
        if is_shared and is_async:
            self._event_loops.append(assignment)
        elif is_shared:
            self._open_slice[is_reserved] = assignment if cost < self._budget else None
        return True

    def _may_share_a_loop(self, task: str, options: str | None) -> bool:
        if self._known[task].kind not in CONCURRENT or self._costs.blocks_loop(task):
            return False
        return not self._rules(task, options).at_most_once

    def _is_suspect_thread(self, claim: Claim) -> bool:
        # When a thread crashes, nothing says which job it was. One death is no reason to part them,
        # since after a power cut thousands of jobs would then each need a worker.
        return claim.suspect > 1 and self._known[claim.task].kind == THREADED

    def _fill_loops(
        self, is_reserved: bool, claims: list[Claim], start: int, sharing: set[_Sort]
    ) -> int:
        """Adds jobs to event loops for as long as they fit. Returns the index of the next one."""
        end = start
        for loop in self._event_loops:
            room = self._loop_room(loop) if loop.is_reserved == is_reserved else 0
            for claim in claims[end : end + room]:
                if (claim.task, claim.options) not in sharing or self._is_suspect_thread(claim):
                    return end
                if loop.size >= limits.CONCURRENT_BYTES:
                    break
                loop.claims.append(claim)
                loop.size += claim.size
                end += 1
        return end

    def _take_worker(self, is_reserved: bool, may_wait: bool) -> Worker | None:
        """`may_wait` allows a worker that has only milliseconds of work left."""
        if is_reserved:
            return self._idle.pop() if self._idle else None
        if self.pool_room <= 0:
            return self._nearly_done.pop() if may_wait and self._nearly_done else None
        if not self._idle:
            return None
        self.pool_room -= 1
        return self._idle.pop()

    def _note_shortage(
        self, claim: Claim, is_reserved: bool, is_async: bool, is_shared: bool
    ) -> None:
        if not is_reserved:
            self.shortage.queued += 1
        elif not is_async and (not is_shared or self._costs.of.get(claim.task, 0) > self._budget):
            self.shortage.reserved_slow += 1
        else:
            self.shortage.reserved_quick += 1

    def _loop_room(self, assignment: Assignment) -> int:
        if assignment.size >= limits.CONCURRENT_BYTES:
            return 0
        taken = len(assignment.worker.tasks) + len(assignment.claims)
        return max(0, self._settings.concurrency - taken)
