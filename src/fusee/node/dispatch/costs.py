"""How long each task's jobs take, in microseconds, and so how many fit in a slice."""

from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.system.clock import ticks
from fusee.timing.moments import SECOND

SLOW = 100_000  # beyond this it makes no difference how slow
QUICK = 30_000  # a slice this short may have the next one waiting behind it
BYTES_A_MICROSECOND = 200  # what carrying a payload costs
TURN_JOBS = 2000  # the most that one runner takes in a turn
_SLACK = 15_000  # how much longer than expected a slice may take before the rest is taken back
_COLD = 1000
_WEIGHT = 0.3
_REMEMBER_BLOCKING = 600 * SECOND


def slice_deadline(ahead: float, cost: float) -> int:
    """For a slice that is handed out now, behind others that cost `ahead`."""
    return ticks() + int(ahead + min(cost, QUICK)) + _SLACK


class Costs:
    def __init__(self) -> None:
        self.of: dict[str, float] = {}
        # For a task that has not run here yet: what the last such tasks turned out to cost.
        self.of_unmeasured: float = SLOW
        self.of_lane: dict[Lane, float] = {}
        self.turn = 1000.0
        self._blocks_loop_until: dict[str, int] = {}

    @property
    def budget(self) -> float:
        """A slice's length: a few milliseconds, or more where a turn takes long."""
        return min(max(2 * self.turn, 5000.0), 25_000.0)

    def note_blocked_loop(self, task: str) -> None:
        self._blocks_loop_until[task] = ticks() + _REMEMBER_BLOCKING

    def blocks_loop(self, task: str) -> bool:
        return task in self._blocks_loop_until and ticks() < self._blocks_loop_until[task]

    @property
    def request(self) -> float:
        """What a job's request counts as. It takes longer only if it meets a whole turn.

        With the real time, such jobs would go one to a slice, and so cause a whole turn each.
        """
        return self.turn / 4

    def note_turn(self, micros: int) -> None:
        self.turn += (micros - self.turn) * _WEIGHT

    def note(self, task: str, micros: float, jobs: int = 1) -> None:
        micros = min(max(micros, 1.0), SLOW)
        if (old := self.of.get(task)) is None:
            self.of[task] = self.of_unmeasured = micros
        else:
            self.of[task] = micros + (old - micros) * (1 - _WEIGHT) ** jobs

    def note_streak(self, claims: list[Claim], times: list[int]) -> None:
        if len(claims) > 2 and times[1] - times[0] < _COLD:
            claims, times = claims[1:], times[1:]  # a worker that has just woken runs slowly
        mean = (times[-1] - times[0]) / len(claims)
        if mean < 100:  # none of them can be slow enough to matter
            tasks = {claim.task for claim in claims}
            for task in tasks:
                self.note(task, mean, len(claims) // len(tasks))
        else:
            for claim, started, finished in zip(claims, times, times[1:], strict=False):
                self.note(claim.task, finished - started)
