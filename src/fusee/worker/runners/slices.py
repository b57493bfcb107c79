"""Runs synchronous jobs, one after another."""

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.jobs.raises import Terminated
from fusee.model.nodes.messages import (
    Began,
    Ended,
    Leaving,
    Returned,
    Slice,
    SliceOver,
    WorkerLimits,
)
from fusee.system.clock import ticks
from fusee.system.processes import identity, ledger, titles
from fusee.worker.calls import Calls
from fusee.worker.context import Current, RunningJob
from fusee.worker.link import Link

_TICK = 0.02  # process start times are rounded down to about this
_NEVER = float("inf")


class Wear:
    """Decides when a worker has done enough, and tells its node once."""

    def __init__(self, link: Link, limits: WorkerLimits) -> None:
        self._link = link
        self._limits = limits
        self.jobs_left = limits.jobs or -1
        self.leaving = False

    def check(self) -> None:
        if self.jobs_left == 0:
            self.leave(f"it has run {self._limits.jobs:,} jobs")
        elif self._limits.memory and (used := identity.resident_memory()) > self._limits.memory:
            self.leave(f"it holds {used >> 20:,} MB of memory")

    def leave(self, reason: str) -> None:
        if not self.leaving:
            self.leaving = True
            self._link.report(Leaving(reason))


class SliceRunner:
    def __init__(self, link: Link, calls: Calls, wear: Wear) -> None:
        self._link = link
        self._calls = calls
        self._wear = wear

    def run(self, order: Slice) -> None:
        link, wear = self._link, self._wear
        link.slot[ledger.SINCE] = identity.process_clock() - _TICK
        link.report(Began(started := ticks()))
        sure, shown = order.first_is_sure, None
        for claim in order.claims:
            # The clock is read after the last report. The supervisor reads it before it reads the
            # reports, so past the deadline it knows that we start none but the first unreported.
            if wear.leaving or not wear.jobs_left or not (sure or ticks() <= order.deadline):
                break
            sure = False
            if claim.task != shown:
                shown = claim.task
                job = f" (job {claim.id})" if len(order.claims) == 1 else ""
                titles.show(f"worker: {shown}{job}")
            outcome, finished = self.attempt(claim), ticks()
            if outcome.kind != kinds.DONE or outcome.error or claim.schedule:
                link.report(Ended(claim.id, started, finished, outcome))
            else:
                link.report(Returned(finished, outcome.result) if outcome.result else finished)
            started = finished
            if not claim.keys_only:
                wear.jobs_left -= 1
        link.slot[ledger.JOB] = 0
        link.slot[ledger.SINCE] = _NEVER
        wear.check()
        link.report(SliceOver())
        link.ring()

    def attempt(self, claim: Claim) -> Outcome:
        link, rules = self._link, self._calls.rules(claim.task, claim.options)
        job = Current.job = RunningJob(link, claim, rules)
        link.slot[ledger.JOB] = claim.id
        if rules.timeout or rules.stall:
            job._watch = self._watch
            job._start_clock()
        try:
            outcome = self._calls.call(job)
        finally:
            Current.job = job._watch = None
            if job._line:
                job._print(b"", flush=True)
        if link.terminating:  # it was cut short, and the keeper says why
            raise Terminated
        if job._deadline:
            # Cleared before the clock is read: if the keeper saw it pass, then so do we.
            link.slot[ledger.DEADLINE] = 0
            if link.clock() > job._deadline.at:
                self._wear.leave("its job ended just as its time ran out")
        return outcome

    def _watch(self, job: RunningJob) -> None:
        if job._deadline:
            ledger.set_deadline(self._link.slot, *job._deadline, job._rules.grace)
