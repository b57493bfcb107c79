"""Runs synchronous jobs, one after another."""

import time
from collections import deque

from fusee.locks.local.files import open_file
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome, fits_a_streak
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
from fusee.system.processes.ledger import Reprieve
from fusee.worker.calls import DONE, Calls
from fusee.worker.context import Current, RunningJob, own_slot
from fusee.worker.link import Link
from fusee.worker.runners import unrecorded
from fusee.worker.runners.leftovers import POLL_INTERVAL, UNFINISHED, Leftovers
from fusee.worker.runners.recycling import Recycling

_ANSWER_POLL = 0.002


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
        link.slot[ledger.SINCE] = identity.earliest_start_time()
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
            if not fits_a_streak(claim, outcome):
                link.report(Ended(claim.id, started, finished, outcome))
                if link.slot[ledger.REPRIEVE]:  # Until it is cleared, the keeper ignores cancels.
                    recycling.jobs_left -= 1
                    break
            elif outcome.result:
                link.report(Returned(finished, outcome.result))
            else:
                link.report(finished)  # The commonest ending has the cheapest report.
            started = finished
            if not claim.keys_only:
                recycling.jobs_left -= 1
        link.slot[ledger.JOB] = 0
        link.slot[ledger.REPRIEVE] = Reprieve.NONE
        link.slot[ledger.SINCE] = ledger.NO_JOB_STARTED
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
            if outcome is not DONE and outcome.kind in UNFINISHED and not link.terminating:
                self._end_leftovers(job, outcome)
        except Terminated:
            link.terminating = True
        finally:
            Current.job = job._watch = None
            if job._partial_line or job._mask:
                job._finish_output()
        if link.terminating:
            outcome = self._ask_for_reprieve(job)
        elif job._deadline:
            # It is cleared before the clock is read, so if the keeper saw it pass, we do too.
            link.slot[ledger.DEADLINE] = 0
            if link.clock() > job._deadline.at:
                self._recycling.leave("its job ended just as its time ran out")
        if link.has_unread_output():
            link.wait_until_output_is_read()
        return outcome

    def _ask_for_reprieve(self, job: RunningJob) -> Outcome:
        """The job was cut short. Without a reprieve the worker exits, and the keeper says why."""
        slot = self._link.slot
        offer = slot[ledger.REPRIEVE]
        if not offer or (job._spawned and job._spawned.has_work_in_worker):
            raise Terminated
        if open_file.of_this_thread():  # Only the worker's death frees a lock that is still held.
            raise Terminated
        slot[ledger.DEADLINE] = 0
        slot[ledger.REPRIEVE] = Reprieve.ASKED
        while slot[ledger.REPRIEVE] == Reprieve.ASKED:
            time.sleep(_ANSWER_POLL)
        if slot[ledger.REPRIEVE] != Reprieve.GRANTED:
            raise Terminated
        self._link.terminating = False
        if offer == Reprieve.OFFERED_AT_DEADLINE and job._deadline:
            return job._deadline.outcome()
        return Outcome(kinds.CANCELLED)

    def _end_leftovers(self, job: RunningJob, outcome: Outcome) -> None:
        """The job's deadline still holds, so the keeper ends a wait that goes on past it."""
        if own_slot(job) is None:  # This is a child that the job forked, on its way out.
            return
        if not (job._spawned or unrecorded.may_exist()):
            return
        leftovers = Leftovers(job, outcome, self._recycling, began=self._link.slot[ledger.SINCE])
        if leftovers.work.tasks:
            from fusee.worker.runners import spawned_tasks  # It imports asyncio, which is slow.

            self._calls.wait(spawned_tasks.end_all(leftovers))
        else:
            while leftovers.step():
                time.sleep(POLL_INTERVAL)
        if leftovers.ended_a_process:
            # The app may have kept that process in a global, for its later jobs to use.
            self._recycling.leave("its job failed and left a process running, which was ended")

    def _watch(self, job: RunningJob) -> None:
        if job._deadline:
            ledger.set_deadline(self._link.slot, *job._deadline, job._rules.grace)
