"""All of a node's runners as one. Only here is it decided which of them gets a job."""

from collections.abc import Mapping, Set

from fusee.model.declarations.tasks import TaskSpec
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.jobs.settle import blame
from fusee.model.nodes import messages as m
from fusee.node.dispatch.commands import Commands
from fusee.node.dispatch.costs import Costs
from fusee.node.dispatch.pipelines import Pipelines
from fusee.node.dispatch.pool import Pool, Trial
from fusee.node.dispatch.results import Results
from fusee.node.dispatch.runner import ProcessQuota, Runner
from fusee.node.keeper.client import KeeperClient
from fusee.node.settings import Settings
from fusee.store.jobs.claims import Room
from fusee.system.ipc.poller import Poller


class _SharedRoom:
    def __init__(self, rooms: dict[Runner, Room], runner_of: Mapping[str, Runner]) -> None:
        self._rooms = rooms
        self._runner_of = runner_of

    def wanted(self, lane: Lane) -> int:
        return max(room.wanted(lane) for room in self._rooms.values())

    def assign(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        runners = {self._runner_of[task] for task in {claim.task for claim in claims}}
        if len(runners) == 1:
            return self._rooms[runners.pop()].assign(lane, claims)
        assigned: list[Claim] = []
        for runner in runners:
            own = [claim for claim in claims if self._runner_of[claim.task] is runner]
            assigned += self._rooms[runner].assign(lane, own)
        return assigned


class Runners:
    def __init__(
        self, poller: Poller, keeper: KeeperClient, results: Results, settings: Settings
    ) -> None:
        self.costs = Costs()
        self._quota = ProcessQuota()
        self._results = results
        self._pool = Pool(poller, keeper, results, settings, self.costs, self._quota)
        self._commands = Commands(keeper, results, settings, self.costs, self._quota)
        self._all: tuple[Runner, ...] = (self._commands, self._pool, Pipelines(results))
        self._known: Mapping[str, TaskSpec] = {}
        self._runner_of: dict[str, Runner] = {}

    def learn(self, known: Mapping[str, TaskSpec]) -> None:
        if known is self._known:
            return
        self._known = known
        for runner in self._all:
            runner.learn(known)
        self._runner_of = {
            name: next(runner for runner in self._all if runner.runs(task))
            for name, task in known.items()
        }

    def adopt(self, pinned: bytes) -> None:
        """The keeper has new code. `pinned` is that code, where workers are spawned."""
        self._commands.retire()
        self._pool.adopt(pinned)
        self._quota.can_start = True

    def try_code(self, pinned: bytes) -> Trial:
        return self._pool.try_code(pinned)

    def end_trial(self) -> None:
        self._pool.end_trial()

    @property
    def why_no_worker(self) -> str | None:
        return self._pool.obstacle

    @property
    def can_start(self) -> bool:
        return self._quota.can_start

    @property
    def busy(self) -> bool:
        return any(runner.busy for runner in self._all)

    @property
    def is_starting(self) -> bool:
        return any(runner.is_starting for runner in self._all)

    @property
    def has_processes(self) -> bool:
        return not self._quota.is_unused

    @property
    def is_pool_full(self) -> bool:
        return self._pool.is_full

    def held(self) -> list[Claim]:
        return [claim for runner in self._all for claim in runner.held()]

    def new_plan(self) -> Room:
        return _SharedRoom({runner: runner.new_plan() for runner in self._all}, self._runner_of)

    def dispatch(self) -> list[Claim]:
        return [claim for runner in self._all for claim in runner.dispatch()]

    def grow(self) -> None:
        for runner in self._all:
            runner.grow()

    def hear(self, notice: m.ChildNotice) -> None:
        if isinstance(notice, m.Exited):
            for runner in self._all:
                runner.hear_exit(notice)
        elif isinstance(notice, m.Unkillable):
            left = ", ".join(f"process {pid}" for pid in notice.pids)
            for runner in self._all:
                for claim in runner.running_in(notice.serial):
                    self._results.lingering(claim, f"{left}, which KILL has not ended")
        else:
            self._commands.hear(notice)

    def check(self, stops: Mapping[int, str]) -> None:
        for runner in self._all:
            runner.check(stops)

    def read_reports(self) -> None:
        self._pool.read_reports()

    def next_deadline(self) -> int | None:
        times = [runner.next_deadline() for runner in self._all]
        return min((time for time in times if time is not None), default=None)

    def retire(self) -> None:
        for runner in self._all:
            runner.retire()

    def interrupt(self, reason: str, at_once: bool = False, spared: Set[int] = frozenset()) -> None:
        for runner in self._all:
            runner.interrupt(reason, at_once, spared)

    def abandon(self, cause: str) -> None:
        """The keeper is gone, and all its children have been killed."""
        running = [claim for runner in self._all for claim in runner.abandon()]
        for claim, outcome in zip(running, blame(running, cause), strict=True):
            self._results.ended(claim, outcome)
        self._quota.reset()
