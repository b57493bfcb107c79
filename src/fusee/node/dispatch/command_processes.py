"""The supervisor's view of a command's process, and of the commands that keep dying."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from fusee.model.declarations.tasks import TaskSpec
from fusee.model.jobs.outcome import Claim
from fusee.node import journal
from fusee.node.dispatch.costs import QUICK, slice_deadline
from fusee.system.clock import ticks
from fusee.timing.moments import SECOND

_FREE_DEATHS = 2
_FIRST_WAIT = SECOND // 10
_LONGEST_WAIT = 30 * SECOND
# A process that had read its job may have died of that job, and the next job deserves its turn.
_LONGEST_WAIT_IN_MID_JOB = SECOND // 2


class _Slice(NamedTuple):
    cost: float | None  # None if no job may wait behind it
    deadline: int


class CommandProcess:
    def __init__(self, serial: int, task: TaskSpec, first: Claim, is_reserved: bool) -> None:
        self.serial = serial
        self.task = task
        self.is_reserved = is_reserved
        self.is_resident = bool(task.options.get("resident"))
        self.claims = {first.id: first}  # those that it has not reported
        self.slices = deque([_Slice(None, 0)])
        self.starts = journal.Starts(logged=first)
        self.has_served = False
        self.is_leaving = False  # it gets no more jobs
        self.is_dismissed = False
        self.exit_by: int | None = None
        self.idle_since = 0

    @property
    def busy(self) -> bool:
        return bool(self.slices)

    @property
    def usable(self) -> bool:
        return self.has_served and not self.is_leaving

    @property
    def is_nearly_done(self) -> bool:
        """It will be free within milliseconds."""
        if len(self.slices) != 1 or self.is_reserved:
            return False
        cost, deadline = self.slices[0]
        return cost is not None and cost <= QUICK and ticks() < deadline

    def add_slice(self, claims: list[Claim], cost: float | None) -> int:
        """Returns the slice's deadline."""
        deadline = slice_deadline(sum(ahead.cost or 0 for ahead in self.slices), cost or QUICK)
        self.slices.append(_Slice(cost, deadline))
        self.claims.update([(claim.id, claim) for claim in claims])
        return deadline


@dataclass(slots=True)
class _Deaths:
    count: int = 0
    wait: int = 0
    start_after: int = 0


class Restarts:
    """Slows the starts of a resident command whose processes die before they finish a job."""

    def __init__(self) -> None:
        self._deaths: dict[str, _Deaths] = {}

    @property
    def is_any_waiting(self) -> bool:
        return any(map(self.wait_of, self._deaths))

    def is_failing(self, task: str) -> bool:
        return task in self._deaths and self._deaths[task].wait > 0

    def wait_of(self, task: str) -> int:
        """The microseconds until it may start another process."""
        return max(0, self._deaths[task].start_after - ticks()) if task in self._deaths else 0

    def note_death(self, task: str, *, in_mid_job: bool) -> int:
        """Returns the wait that follows."""
        deaths = self._deaths.setdefault(task, _Deaths())
        deaths.count += 1
        if deaths.count > _FREE_DEATHS:
            longest = _LONGEST_WAIT_IN_MID_JOB if in_mid_job else _LONGEST_WAIT
            deaths.wait = min(max(2 * deaths.wait, _FIRST_WAIT), longest)
            deaths.start_after = ticks() + deaths.wait
        return deaths.wait

    def note_start(self, task: str) -> None:
        if deaths := self._deaths.get(task):
            deaths.start_after = ticks() + deaths.wait

    def forgive(self, task: str) -> None:
        self._deaths.pop(task, None)

    def forgive_all(self) -> None:
        self._deaths.clear()
