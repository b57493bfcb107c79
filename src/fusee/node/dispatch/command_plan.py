"""Plans one turn's commands: which job starts a process, and which goes to a resident one."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fusee.model.declarations.tasks import TaskSpec
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import Claim
from fusee.node.dispatch.command_processes import CommandProcess, Restarts
from fusee.node.dispatch.costs import BYTES_A_MICROSECOND, SLOW, TURN_JOBS, Costs
from fusee.node.dispatch.runner import RulesOf

_PUT_OFF_AT_ONCE = 200


@dataclass(slots=True)
class Handout:
    """The jobs of one task that one process is to get."""

    process: CommandProcess | None  # None for a new process, which gets a single job
    claims: list[Claim]
    is_reserved: bool
    cost: float | None = None  # None if no other job may join these, or wait behind them


class CommandPlan:
    def __init__(
        self,
        processes: Collection[CommandProcess],
        known: Mapping[str, TaskSpec],
        rules: RulesOf,
        costs: Costs,
        restarts: Restarts,
        *,
        workers: int,
        quota: int,
        knows_any: bool,
    ) -> None:
        self._known = known
        self._knows_any = knows_any
        self._rules = rules
        self._costs = costs
        self._budget = costs.budget
        self._restarts = restarts
        self._quota = quota  # how many more processes the node may have
        self._places = workers - sum(one.busy and not one.is_reserved for one in processes)
        self._idle: dict[str, list[CommandProcess]] = defaultdict(list)
        self._nearly_done: dict[str, list[CommandProcess]] = defaultdict(list)
        # The one that worked last is taken first, so that spare ones stay idle and can leave.
        for process in sorted((p for p in processes if p.usable), key=lambda p: p.idle_since):
            if not process.busy:
                self._idle[process.task.name].append(process)
            elif process.is_nearly_done:
                self._nearly_done[process.task.name].append(process)
        self._open_slices: dict[str, Handout] = {}
        self._probed: set[str] = set()  # tasks whose process failed to start, and gets another try
        self._jobs_left = TURN_JOBS
        self.handouts: list[Handout] = []
        self.put_off: list[Claim] = []  # their command may not start again yet

    def wanted(self, lane: Lane) -> int:
        if lane.kind in (LaneKind.FUNCTIONS, LaneKind.PIPELINES):
            return 0
        if lane.kind is LaneKind.SCHEDULES and not self._knows_any:  # The pool reads that lane too.
            return 0
        processes = self._quota + sum(map(len, self._idle.values()))
        if not lane.is_reserved:
            if self._places > 0:
                processes = min(processes, self._places)
            else:
                processes = sum(map(len, self._nearly_done.values()))
            in_slices = processes * self._budget / self._costs.of_lane.get(lane, self._budget)
            processes = max(processes, int(in_slices))
            if processes and self._restarts.is_any_waiting:
                processes += _PUT_OFF_AT_ONCE
        return max(0, min(processes, self._jobs_left))

    def assign(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        is_reserved, budget = lane.is_reserved, self._budget
        base_costs = {
            sort: None if is_reserved else self._cost_in_slice(*sort)
            for sort in {(claim.task, claim.options) for claim in claims}
        }
        assigned, spent = [], 0.0
        for claim in claims:
            cost = None if claim.suspect else base_costs[claim.task, claim.options]
            if cost is not None:
                cost += claim.size / BYTES_A_MICROSECOND
                open_slice = self._open_slices.get(claim.task)
                if open_slice and open_slice.cost and open_slice.cost + cost <= budget:
                    open_slice.claims.append(claim)
                    open_slice.cost += cost
                    assigned.append(claim)
                    spent += cost
                    continue
            if self._hand_out(claim, is_reserved, cost):
                assigned.append(claim)
                spent += budget if cost is None else min(cost, budget)
            elif not is_reserved:
                break
        if assigned and not is_reserved:
            self._costs.of_lane[lane] = spent / len(assigned)
        self._jobs_left -= len(assigned)
        return assigned

    def _cost_in_slice(self, task: str, options: str | None) -> float | None:
        if not self._known[task].options.get("resident") or self._rules(task, options).at_most_once:
            return None
        return self._costs.of.get(task, SLOW)

    def _hand_out(self, claim: Claim, is_reserved: bool, cost: float | None) -> bool:
        task = claim.task
        if not is_reserved and self._places <= 0:
            if cost is None or not self._nearly_done[task]:
                return False
            handout = Handout(self._nearly_done[task].pop(), [claim], is_reserved, cost)
        elif self._idle[task]:
            handout = Handout(self._idle[task].pop(), [claim], is_reserved, cost)
        elif self._restarts.wait_of(task) or task in self._probed:
            self.put_off.append(claim)  # Left in its lane, it would hold up other commands.
            return True
        elif self._quota > 0:
            self._quota -= 1
            handout = Handout(None, [claim], is_reserved)
            if self._restarts.is_failing(task):
                self._probed.add(task)
        else:
            return False
        if not is_reserved and self._places > 0:
            self._places -= 1
        if handout.cost is not None:
            self._open_slices[task] = handout
        self.handouts.append(handout)
        return True
