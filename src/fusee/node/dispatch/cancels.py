"""Ends the running jobs that an operator has cancelled."""

from collections.abc import Callable, Iterable, Mapping

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.nodes.messages import CancelAsync, Terminate
from fusee.node.dispatch.workers import Cancel, Worker
from fusee.node.keeper.client import KeeperClient
from fusee.system.clock import ticks
from fusee.timing.moments import SECOND


class Cancels:
    """It asks again on every step, since a job may not have begun when it was first asked."""

    def __init__(self, keeper: KeeperClient, grace_of: Callable[[Claim], float]) -> None:
        self._keeper = keeper
        self._grace_of = grace_of
        self._force_at: dict[int, int] = {}  # async jobs are first cancelled in their loop

    def press(self, stops: Mapping[int, str], workers: Iterable[Worker]) -> None:
        def end(serial: int, claim: Claim, grace: float, if_running: bool = False) -> None:
            outcome = Outcome(kinds.CANCELLED, stops[claim.id])
            self._keeper.send(Terminate(serial, outcome, grace, claim.id, if_running))

        now, asked, self._force_at = ticks(), self._force_at, {}
        for worker in workers:
            if (running := worker.current()) and _is_unwanted(running, stops):
                worker.cancelling = Cancel(running.id, stops[running.id])
                end(worker.serial, running, self._grace_of(running), if_running=True)
            for job in worker.tasks.keys() & stops.keys():
                claim = worker.tasks[job]
                if not _is_unwanted(claim, stops):
                    continue
                if job not in asked:
                    worker.channel.send(CancelAsync(job, Outcome(kinds.CANCELLED, stops[job])))
                self._force_at[job] = asked.get(job, now + int(self._grace_of(claim) * SECOND))
                if self._force_at[job] < now:
                    worker.retire()
                    end(worker.serial, claim, 0)


def _is_unwanted(claim: Claim, stops: Mapping[int, str]) -> bool:
    """A batch's call goes on while any of its jobs still needs it."""
    return all(job.id in stops for job in claim.with_followers())
