"""What scheduling code knows of a way to run jobs: start these, stop that one, report what ended.

A runner reports to the node's `Results`. `pool.py` runs functions, and `commands.py` programs.
"""

import itertools
from collections.abc import Callable, Mapping, Set
from functools import lru_cache
from typing import Protocol

from fusee.model.declarations.tasks import JobRules, TaskSpec, job_rules
from fusee.model.jobs.outcome import Claim
from fusee.model.nodes.messages import Exited
from fusee.store.jobs.claims import Room
from fusee.system.processes import ledger, spawn
from fusee.timing.moments import SECOND

TIME_TO_EXIT = 10 * SECOND  # for a process that was let go

RulesOf = Callable[[str, str | None], JobRules]  # from a job's task and its own options


def rules_reader(known: Mapping[str, TaskSpec]) -> RulesOf:
    return lru_cache(maxsize=1 << 15)(
        lambda task, own: job_rules(known[task].options if task in known else {}, own)
    )


class ProcessQuota:
    """All of a node's runners share the keeper's slots and descriptors."""

    def __init__(self) -> None:
        self.can_start = False  # the keeper has adopted the app's code
        self._capacity = min(spawn.room_for_children(), ledger.SLOTS - 64)
        self._serials = itertools.count(1)
        self._taken = 0

    @property
    def room(self) -> int:
        return self._capacity - self._taken if self.can_start else 0

    @property
    def is_unused(self) -> bool:
        return self._taken == 0

    def take(self) -> int:
        """The serial of a new process."""
        self._taken += 1
        return next(self._serials)

    def give_back(self) -> None:
        self._taken -= 1

    def reset(self) -> None:
        self._taken, self.can_start = 0, False


class Runner(Protocol):
    def learn(self, known: Mapping[str, TaskSpec]) -> None:
        """These are all the tasks that the node can run."""

    def runs(self, task: TaskSpec) -> bool: ...

    @property
    def busy(self) -> bool: ...

    @property
    def is_starting(self) -> bool:
        """It has begun to start processes, and none of them can take a job yet."""

    def held(self) -> list[Claim]:
        """The jobs that it was given, and has not reported."""

    def running_in(self, serial: int) -> list[Claim]:
        """The jobs that this process may be running. It may be another runner's."""

    def new_plan(self) -> Room:
        """Its room in this turn. Filling that changes nothing until `dispatch`."""

    def dispatch(self) -> list[Claim]:
        """Hands out the last plan's jobs after their commit. Returns those that start at once."""

    def grow(self) -> None:
        """Makes room for the jobs that the last plan had none for."""

    def check(self, stops: Mapping[int, str]) -> None:
        """Does what is due, and ends those of its jobs that are among `stops`."""

    def next_deadline(self) -> int | None:
        """When `check` must be called at the latest, on the node's clock."""

    def hear_exit(self, exited: Exited) -> None:
        """The process may be another runner's."""

    def retire(self) -> None:
        """Each of its processes leaves once it has finished what it holds."""

    def interrupt(self, reason: str, at_once: bool, spared: Set[int]) -> None:
        """Ends its jobs, which will run again, but for the processes that hold one of `spared`."""

    def abandon(self) -> list[Claim]:
        """The keeper and all its children are dead. Returns the jobs that may have been running."""
