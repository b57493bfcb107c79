"""Runs the jobs that are programs. The keeper starts them, and holds their pipes."""

from collections.abc import Mapping
from typing import NamedTuple

from fusee.model.declarations.tasks import COMMAND, TaskSpec
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.nodes import messages as m
from fusee.node import journal
from fusee.node.dispatch.costs import Costs
from fusee.node.dispatch.results import Results
from fusee.node.dispatch.runner import ProcessQuota, rules_reader
from fusee.node.keeper import commands
from fusee.node.keeper.client import KeeperClient
from fusee.node.settings import Settings
from fusee.timing.moments import SECOND


class _Command(NamedTuple):
    claim: Claim
    options: Mapping[str, object]
    is_reserved: bool


class _Plan:
    def __init__(self, queued: int, total: int) -> None:
        self._queued = queued  # the room for commands that were enqueued
        self._total = total  # for those and the reserved ones together
        self.starts: list[tuple[Claim, bool]] = []

    def wanted(self, lane: Lane) -> int:
        return 0 if lane.kind is LaneKind.FUNCTIONS else self._room(lane)

    def _room(self, lane: Lane) -> int:
        return max(0, self._total if lane.is_reserved else min(self._queued, self._total))

    def assign(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        taken = claims[: self._room(lane)]
        self._total -= len(taken)
        if not lane.is_reserved:
            self._queued -= len(taken)
        self.starts += [(claim, lane.is_reserved) for claim in taken]
        return taken


class Commands:
    is_starting = False

    def __init__(
        self,
        keeper: KeeperClient,
        results: Results,
        settings: Settings,
        costs: Costs,
        quota: ProcessQuota,
    ) -> None:
        self._keeper = keeper
        self._results = results
        self._settings = settings
        self._costs = costs
        self._quota = quota
        self._running: dict[int, _Command] = {}
        self.learn({})

    def learn(self, known: Mapping[str, TaskSpec]) -> None:
        self._known = known
        self._rules = rules_reader(known)

    def runs(self, task: TaskSpec) -> bool:
        return task.kind == COMMAND

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def held(self) -> list[Claim]:
        return [command.claim for command in self._running.values()]

    def new_plan(self) -> _Plan:
        enqueued = sum(not command.is_reserved for command in self._running.values())
        self._plan = _Plan(self._settings.workers - enqueued, self._quota.room)
        return self._plan

    def dispatch(self) -> None:
        for claim, is_reserved in self._plan.starts:
            serial, options = self._quota.take(), self._known[claim.task].options
            self._running[serial] = _Command(claim, options, is_reserved)
            self._keeper.send(m.StartCommand(serial, claim, options))

    def grow(self) -> None:
        """A command's process starts with its job."""

    def hear(self, news: m.CommandNews) -> None:
        if command := self._running.get(news.serial):
            if news.output:
                self._results.command_printed(command.claim, news.output)
            if news.beat:
                self._results.beat(command.claim, news.beat)

    def hear_exit(self, exited: m.Exited) -> None:
        if (command := self._running.pop(exited.serial, None)) is None:
            return
        self._quota.give_back()
        claim, results = command.claim, self._results
        outcome = exited.outcome or commands.outcome_of(
            exited.code or 0, command.options, results.output_of(claim)
        )
        if outcome.kind == kinds.RETURNED and outcome.error:
            outcome.delay = SECOND  # the machine is short of something; do not spin on it
            journal.warn(f"job {claim.id} {claim.task} could not start yet: {outcome.error}")
        results.ended(claim, outcome, None, exited.finished)

    def check(self, stops: Mapping[int, str]) -> None:
        for serial, (claim, _, _) in self._running.items() if stops else ():
            if claim.id in stops:
                outcome = Outcome(kinds.CANCELLED, stops[claim.id])
                self._keeper.send(m.Terminate(serial, outcome, self._grace_of(claim), claim.id))

    def _grace_of(self, claim: Claim) -> float:
        return self._rules(claim.task, claim.options).grace

    def next_deadline(self) -> int | None:
        return None

    def retire(self) -> None:
        """A command's process ends with its job."""

    def interrupt(self, reason: str, at_once: bool) -> None:
        outcome = Outcome(kinds.INTERRUPTED, reason)
        for serial, (claim, _, _) in self._running.items():
            self._keeper.send(m.Terminate(serial, outcome, 0 if at_once else self._grace_of(claim)))

    def abandon(self) -> list[Claim]:
        running, self._running = self.held(), {}
        return running
