"""Runs synchronous jobs, one after another."""

import time
from collections import deque

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.jobs.raises import Terminated
from fusee.model.nodes.messages import (
    Began,
    Ended,
    Order,
    Returned,
    Slice,
    SliceOver,
)
from fusee.system.clock import ticks
from fusee.system.processes import identity, ledger, titles
from fusee.worker.calls import Calls
from fusee.worker.context import Current, RunningJob, own_slot
from fusee.worker.link import Link
from fusee.worker.runners.leftovers import POLL_INTERVAL, UNFINISHED, Leftovers
from fusee.worker.runners.recycling import Recycling
from fusee.worker.spawn_records import SpawnedWork

_NEVER = float("inf")


class SliceRunner:
    def __init__(self, link: Link, calls: Calls, recycling: Recycling) -> None:
        self._link = link
        self._calls = calls
        self._recycling = recycling

    def run(self, inbox: deque[Order]) -> None:
        if isinstance(order := inbox.popleft(), Slice):  # Else it cancels a job that has ended.
            self._run_slice(order)

    def interrupt(self) -> None:
        if not (Current.job and Current.job._reads_stopping):
            self._link.interrupt()

    def _run_slice(self, order: Slice) -> None:
        link, recycling = self._link, self._recycling
        link.slot[ledger.SINCE] = identity.process_clock() - identity.START_TIME_PRECISION
        started = ticks()
        link.report(Began(started))
        ignores_deadline = order.first_is_sure
        task_in_title = None
        for claim in order.claims:
            if recycling.leaving or not recycling.jobs_left:
                break
            # The worker reads the clock after its last report, and the supervisor reads it before
            # it reads the reports. So past the deadline the supervisor knows that only the first
            # unreported job can have started, and may hand the others to another worker.
            if not ignores_deadline and ticks() > order.deadline:
                break
            ignores_deadline = False
            if claim.task != task_in_title:
                task_in_title = claim.task
                job = f" (job {claim.id})" if len(order.claims) == 1 else ""
                titles.show(f"worker: {task_in_title}{job}")
            outcome = self.attempt(claim)
            finished = ticks()
            if outcome.kind != kinds.DONE or outcome.error or claim.schedule or claim.resumes:
                link.report(Ended(claim.id, started, finished, outcome))
            elif outcome.result:
                link.report(Returned(finished, outcome.result))
            else:
                link.report(finished)  # The commonest ending has the cheapest report.
            started = finished
            if not claim.keys_only:
                recycling.jobs_left -= 1
        link.slot[ledger.JOB] = 0
        link.slot[ledger.SINCE] = _NEVER
        recycling.check()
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
            if job._spawned and outcome.kind in UNFINISHED and not link.terminating:
                self._end_leftovers(job, job._spawned, outcome)
        finally:
            Current.job = job._watch = None
            if job._partial_line or job._mask:
                job._finish_output()
        if link.terminating:  # The job was cut short, and the keeper says why.
            raise Terminated
        if job._deadline:
            # It is cleared before the clock is read, so if the keeper saw it pass, we do too.
            link.slot[ledger.DEADLINE] = 0
            if link.clock() > job._deadline.at:
                self._recycling.leave("its job ended just as its time ran out")
        return outcome

    def _end_leftovers(self, job: RunningJob, work: SpawnedWork, outcome: Outcome) -> None:
        """The job's deadline still holds, so the keeper ends a wait that goes on past it."""
        if own_slot(job) is None:  # This is a child that the job forked, on its way out.
            return
        leftovers = Leftovers(job, work, outcome, cut_short=False)
        if work.tasks:
            from fusee.worker.runners import spawned_tasks  # It imports asyncio, which is slow.

            self._calls.wait(spawned_tasks.end_all(work, leftovers))
        else:
            while leftovers.step():
                time.sleep(POLL_INTERVAL)
        if leftovers.ended_a_process:
            # The app may have kept that process in a global, for its later jobs to use.
            self._recycling.leave("its job failed and left a process running, which was ended")

    def _watch(self, job: RunningJob) -> None:
        if job._deadline:
            ledger.set_deadline(self._link.slot, *job._deadline, job._rules.grace)
