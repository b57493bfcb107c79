"""Runs many jobs at once: async ones in the event loop, and threaded ones on threads beside it."""

import asyncio
import heapq
import itertools
import threading
from collections import deque
from contextvars import Context, copy_context
from typing import NamedTuple

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.deadlines import Deadline
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.nodes.messages import AsyncJobs, CancelAsync, Ended, Order, Taken
from fusee.system.clock import ticks
from fusee.system.ipc.poller import watch_in_loop
from fusee.system.processes import identity, ledger, titles
from fusee.timing.moments import SECOND
from fusee.worker.calls import Calls
from fusee.worker.context import RunningJob, current_async
from fusee.worker.link import NodeLink
from fusee.worker.runners import spawned_tasks, sync_threads, unrecorded
from fusee.worker.runners.active_job import track_active_job
from fusee.worker.runners.job_threads import JobThreads, ThreadCall
from fusee.worker.runners.leftovers import UNFINISHED, Leftovers
from fusee.worker.runners.recycling import Recycling


class _Entry:
    """One running job."""

    def __init__(self, job: RunningJob, take_by: int) -> None:
        self.job = job
        self.take_by = take_by
        self.began = 0.0  # It is on the process clock.
        self.task: asyncio.Task[None]
        self.call: ThreadCall | None = None  # Only a threaded job has one.
        self.timer: asyncio.TimerHandle | None = None
        self.ending: Outcome | None = None  # This says why it was cancelled.
        self.is_in_call = False
        self.kill_at = 0.0

    def interrupt(self) -> None:
        if self.is_in_call:
            if self.call:
                self.call.interrupt()
            self.task.cancel()


class _Kill(NamedTuple):
    """When the keeper is to kill the worker, unless this job has ended by then."""

    at: float
    serial: int  # It decides between equal times, since entries cannot be compared.
    entry: _Entry
    deadline: Deadline

    @property
    def is_current(self) -> bool:
        """False once the job has ended, or a heartbeat has moved its deadline."""
        return self.at == self.entry.kill_at


class ConcurrentRunner:
    """A deadline cancels its job. The keeper steps in if that has not helped after the grace."""

    def __init__(
        self, link: NodeLink, calls: Calls, recycling: Recycling, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._link = link
        self._calls = calls
        self._recycling = recycling
        self._loop = loop
        self._threads = JobThreads(calls.call, loop)
        spawned_tasks.track(loop)
        # A job's own task is not among those that it starts, so it bypasses that tracking.
        self._create_task = type(loop).create_task
        self.entries: dict[int, _Entry] = {}
        self._begun: set[int] = set()
        track_active_job(loop, self._begun)
        self._kills: list[_Kill] = []  # This is a heap, with the earliest first.
        self._serials = itertools.count()
        self._changed = asyncio.Event()
        self._thread = threading.get_ident()

    def run(self, inbox: deque[Order]) -> None:
        titles.show("worker: async and threaded jobs")
        slot = self._link.slot
        slot[ledger.SINCE] = identity.earliest_start_time()
        slot[ledger.CONCURRENT] = 1
        self._loop.run_until_complete(self._serve(inbox))
        if not self._link.terminating:
            slot[ledger.CONCURRENT] = 0
            slot[ledger.SINCE] = ledger.NO_JOB_STARTED

    def interrupt(self) -> None:
        if self.entries:
            self._loop.call_soon_threadsafe(self._cancel_all)
        else:
            self._link.interrupt()

    async def _serve(self, inbox: deque[Order]) -> None:
        def read() -> None:
            try:
                inbox.extend(self._link.channel.receive())
            except EOFError:
                self._link.terminating = True
                stop_watching()
                self._cancel_all()
            self._changed.set()

        stop_watching = watch_in_loop(self._loop, self._link.channel.socket, read)
        try:
            while True:
                while inbox and isinstance(order := inbox[0], AsyncJobs | CancelAsync):
                    inbox.popleft()
                    self._follow_order(order)
                self._recycling.check()
                self._link.ring()
                if not self.entries:
                    return
                await self._changed.wait()
                self._changed.clear()
        finally:
            stop_watching()

    def _follow_order(self, order: AsyncJobs | CancelAsync) -> None:
        if isinstance(order, AsyncJobs):
            for claim in order.claims:
                self._add(claim, order.deadline)
        elif entry := self.entries.get(order.job):
            self._cancel(entry, order.outcome)

    def _add(self, claim: Claim, take_by: int) -> None:
        if not self._recycling.jobs_left:  # The worker was given more jobs than `max_jobs` allows.
            self._link.report(Ended(claim.id, ticks(), ticks(), Outcome(kinds.RETURNED)))
            return
        if not claim.keys_only:
            self._recycling.jobs_left -= 1
        job = RunningJob(self._link, claim, self._calls.rules(claim.task, claim.options))
        entry = self.entries[claim.id] = _Entry(job, take_by)
        context = copy_context()
        context.run(current_async.set, job)
        if self._calls.is_threaded(claim.task):
            entry.call = ThreadCall(job, context, self._link)
            context = Context()  # The task only waits, so a crash during its step is not its fault.
        entry.task = context.run(self._create_task, self._loop, self._run(entry))

    async def _run(self, entry: _Entry) -> None:
        job = entry.job
        # The supervisor reads the clock before it reads the reports. So once the deadline has
        # passed, it knows that a job which was not reported as taken will not start here.
        self._link.report(Taken(job.id))
        started = ticks()
        if started > entry.take_by:
            if not job._claim.keys_only:
                self._recycling.jobs_left += 1
            self._end(entry, started, Outcome(kinds.RETURNED))
            return
        self._begun.add(job.id)
        entry.began = identity.earliest_start_time()
        if job._rules.timeout or job._rules.stall:
            job._watch = self._watch
            job._start_clock()
        outcome = entry.ending or await self._attempt(entry)
        self._begun.remove(job.id)
        self._end(entry, started, entry.ending or outcome)

    async def _attempt(self, entry: _Entry) -> Outcome:
        job, call = entry.job, entry.call
        sync_executor = None if call else sync_threads.assign()
        entry.is_in_call = True
        outcome = await (self._call_on_thread(call) if call else self._calls.call_async(job))
        entry.is_in_call = False
        is_failure = entry.ending or outcome.kind in UNFINISHED
        if is_failure and (job._spawned or (call and entry.ending) or unrecorded.may_exist()):
            leftovers = Leftovers(
                job,
                entry.ending or outcome,
                self._recycling,
                began=entry.began,
                cut_short=entry.ending is not None,
                neighbours_began=self._oldest_call,
            )
            await spawned_tasks.end_all(leftovers, call)
        if sync_executor:
            sync_executor.end()
        return outcome

    def _oldest_call(self) -> float:
        calling = (entry.began for entry in self.entries.values() if entry.is_in_call)
        return min(calling, default=float("inf"))

    def _end(self, entry: _Entry, started: int, outcome: Outcome) -> None:
        job = entry.job
        if self._link.has_unread_output():
            self._link.wait_until_output_is_read()
        if job._read_child_output:
            job._read_child_output()
        if job._partial_line or job._mask:
            job._finish_output()
        del self.entries[job.id]
        job._has_ended = True
        job._watch = None
        entry.kill_at = 0.0
        if entry.timer:
            entry.timer.cancel()
        self._publish_deadline()
        if not self._link.terminating:
            self._link.report(Ended(job.id, started, ticks(), outcome))
        self._changed.set()

    async def _call_on_thread(self, call: ThreadCall) -> Outcome:
        try:
            self._threads.start(call)
        except RuntimeError as error:
            call.returned.set()
            return Outcome(kinds.RETURNED, str(error), delay=SECOND)
        await call.wait()
        return call.outcome

    def _watch(self, job: RunningJob) -> None:
        if threading.get_ident() != self._thread:  # A thread of the job has sent a heartbeat.
            self._loop.call_soon_threadsafe(self._watch, job)
        elif (entry := self.entries.get(job.id)) and job._deadline and not entry.ending:
            self._kill_at(entry, job._deadline)
            if entry.timer is None:
                self._check(entry)

    def _check(self, entry: _Entry) -> None:
        """The deadline may have moved since the timer was set: by a heartbeat, or by a freeze."""
        if deadline := entry.job._deadline:
            if (left := deadline.at - self._link.clock()) > 0:
                entry.timer = self._loop.call_later(left / SECOND, self._check, entry)
            else:
                self._cancel(entry, deadline.outcome())

    def _cancel(self, entry: _Entry, outcome: Outcome) -> None:
        if entry.ending is None:
            entry.ending = outcome
            entry.job._asked_to_stop = True
            is_overdue = outcome.kind in (kinds.TIMEOUT, kinds.STALLED)
            if entry.job._reads_stopping and not is_overdue:
                # It may end by itself. If not, it is cancelled before its grace is over, because
                # the keeper then kills the worker and all the other jobs in it.
                self._loop.call_later(entry.job._rules.grace * 0.8, entry.interrupt)
            else:
                entry.interrupt()
            self._publish_deadline()

    def _cancel_all(self) -> None:
        for entry in self.entries.values():
            self._cancel(entry, Outcome(kinds.INTERRUPTED))

    def _kill_at(self, entry: _Entry, deadline: Deadline) -> None:
        entry.kill_at = deadline.at + max(entry.job._rules.grace, 0.1) * SECOND
        if len(self._kills) > 1000 + 4 * len(self.entries):
            self._kills = sorted(kill for kill in self._kills if kill.is_current)
        heapq.heappush(self._kills, _Kill(entry.kill_at, next(self._serials), entry, deadline))
        self._publish_deadline()

    def _publish_deadline(self) -> None:
        """Writes the earliest deadline where the keeper reads it."""
        slot = self._link.slot
        while self._kills and not self._kills[0].is_current:
            heapq.heappop(self._kills)
        if not self._kills:
            slot[ledger.DEADLINE] = slot[ledger.CULPRIT] = 0
            return
        first = self._kills[0]
        # Until its cancel is delivered, the fault lies with whichever job blocks the loop.
        slot[ledger.CULPRIT] = first.entry.job.id if first.entry.ending else 0
        ledger.set_deadline(slot, first.at, first.deadline.stalls, first.deadline.length, grace=0)
