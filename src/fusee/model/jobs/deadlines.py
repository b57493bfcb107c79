"""When a running job must end: at its timeout, or after too long without a heartbeat."""

from typing import NamedTuple

from fusee.model.declarations.tasks import JobRules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND


class Deadline(NamedTuple):
    at: float
    stalls: bool
    length: float  # This is the option's value, in seconds.

    def outcome(self) -> Outcome:
        length = format_duration(self.length)
        if self.stalls:
            return Outcome(kinds.STALLED, f"stalled: no heartbeat for {length}")
        return Outcome(kinds.TIMEOUT, f"timed out: its timeout is {length}")


def deadline(rules: JobRules, began: float, last_beat: float) -> Deadline | None:
    timeout = Deadline(began + rules.timeout * SECOND, stalls=False, length=rules.timeout)
    if not rules.stall:
        return timeout if rules.timeout else None
    stall = Deadline(last_beat + rules.stall * SECOND, stalls=True, length=rules.stall)
    return timeout if rules.timeout and timeout.at <= stall.at else stall
