"""The runner of pipelines, which has nothing to run.

It hands each job straight back, and the transaction that records that starts its next steps.
"""

from collections.abc import Mapping, Set

from fusee.model.declarations.tasks import PIPELINE, TaskSpec
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import GO_ON, Claim, Outcome
from fusee.model.nodes.messages import Exited
from fusee.node.dispatch.results import Results
from fusee.system.clock import ticks

_IN_ONE_TURN = 50


class Pipelines:
    busy = is_starting = False

    def __init__(self, results: Results) -> None:
        self._results = results
        self._knows_any = False
        self._planned: list[Claim] = []

    def learn(self, known: Mapping[str, TaskSpec]) -> None:
        self._knows_any = any(map(self.runs, known.values()))

    def runs(self, task: TaskSpec) -> bool:
        return task.kind == PIPELINE

    def new_plan(self) -> "Pipelines":
        self._planned = []
        return self

    def wanted(self, lane: Lane) -> int:
        # A node that knows none must still read their lane, to set aside what it finds there.
        if lane.kind is LaneKind.PIPELINES or (lane.kind is LaneKind.SCHEDULES and self._knows_any):
            return _IN_ONE_TURN - len(self._planned)
        return 0

    def assign(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        claims = claims[: _IN_ONE_TURN - len(self._planned)]
        self._planned += claims
        return claims

    def dispatch(self) -> list[Claim]:
        started, self._planned = self._planned, []
        for claim in started:
            self._results.ended(claim, Outcome(GO_ON), ticks())
        return started

    def held(self) -> list[Claim]:
        return []

    def running_in(self, serial: int) -> list[Claim]:
        return []

    def abandon(self) -> list[Claim]:
        return []

    def next_deadline(self) -> None: ...
    def grow(self) -> None: ...
    def check(self, stops: Mapping[int, str]) -> None: ...
    def hear_exit(self, exited: Exited) -> None: ...
    def retire(self) -> None: ...
    def interrupt(self, reason: str, at_once: bool, spared: Set[int]) -> None: ...
