"""Runs async jobs, many at once in one event loop."""

import asyncio
import heapq
import itertools
import threading
from collections import deque
from contextvars import copy_context

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.deadlines import Deadline
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.nodes.messages import AsyncJobs, CancelAsync, Ended, Order
from fusee.system.clock import ticks
from fusee.system.ipc.poller import watch_in_loop
from fusee.system.processes import ledger
from fusee.timing.moments import SECOND
from fusee.worker.calls import Calls
from fusee.worker.context import RunningJob, current_async
from fusee.worker.link import NodeLink
from fusee.worker.runners.active_job import track_active_job
from fusee.worker.runners.slices import Wear
from fusee.worker.runners.spawned_work import SpawnedWork


class _Entry:
    def __init__(self, job: RunningJob) -> None:
        self.job = job
        self.task: asyncio.Task[None]
        self.timer: asyncio.TimerHandle | None = None
        self.ending: Outcome | None = None  # why it was cancelled
        self.begun = False
        self.kill_at = 0.0

    def interrupt(self) -> None:
        if self.begun:
            self.task.cancel()


class AsyncRunner:
    """A deadline cancels its job. The keeper steps in if that has not helped after the grace."""

    def __init__(
        self, link: NodeLink, calls: Calls, wear: Wear, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._link = link
        self._calls = calls
        self._wear = wear
        self._loop = loop
        self._spawned_work = SpawnedWork(loop, link.marker)
        self.entries: dict[int, _Entry] = {}
        track_active_job(loop, link.slot, self.entries)
        self._kills: list[tuple[float, int, _Entry, Deadline]] = []
        self._order = itertools.count()
        self._changed = asyncio.Event()
        self._thread = threading.get_ident()

    async def serve(self, inbox: deque[Order]) -> None:
        """Returns when no async job is left."""

        def read() -> None:
            try:
                inbox.extend(self._link.channel.receive())
            except EOFError:
                self._link.terminating = True
                stop_watching()
                self.cancel_all()
            self._changed.set()

        stop_watching = watch_in_loop(self._loop, self._link.channel.socket, read)
        try:
            while True:
                while inbox and isinstance(order := inbox[0], AsyncJobs | CancelAsync):
                    inbox.popleft()
                    self._obey(order)
                self._wear.check()
                self._link.ring()
                if not self.entries:
                    return
                await self._changed.wait()
                self._changed.clear()
        finally:
            stop_watching()

    def _obey(self, order: AsyncJobs | CancelAsync) -> None:
        if isinstance(order, AsyncJobs):
            for claim in order.claims:
                self._start(claim)
        elif entry := self.entries.get(order.job):
            self._cancel(entry, order.outcome)

    def _start(self, claim: Claim) -> None:
        if not self._wear.jobs_left:  # it was given more than `max_jobs` allows
            self._link.report(Ended(claim.id, ticks(), ticks(), Outcome(kinds.RETURNED)))
            return
        if not claim.keys_only:
            self._wear.jobs_left -= 1
        job = RunningJob(self._link, claim, self._calls.rules(claim.task, claim.options))
        entry = self.entries[claim.id] = _Entry(job)
        context = copy_context()
        context.run(current_async.set, job)
        entry.task = context.run(self._loop.create_task, self._run(entry))

    async def _run(self, entry: _Entry) -> None:
        job, started = entry.job, ticks()
        entry.begun = True
        if job._rules.timeout or job._rules.stall:
            job._watch = self._watch
            job._start_clock()
        outcome = entry.ending or await self._calls.call_async(job)
        entry.begun = False
        await self._spawned_work.wait_until_ended(job, cut_short=entry.ending is not None)
        if job._line:
            job._print(b"", flush=True)
        del self.entries[job.id]
        job._watch, entry.kill_at = None, 0.0
        if entry.timer:
            entry.timer.cancel()
        self._show_deadline()
        if not self._link.terminating:
            self._link.report(Ended(job.id, started, ticks(), entry.ending or outcome))
        self._changed.set()

    def _watch(self, job: RunningJob) -> None:
        if threading.get_ident() != self._thread:  # a heartbeat from one of its threads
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
            entry.ending, entry.job._told = outcome, True
            # A job that watches `stopping` may end by itself; a deadline waits for nobody.
            gentle = entry.job._cooperative and outcome.kind not in (kinds.TIMEOUT, kinds.STALLED)
            if gentle:  # before the grace is over, when its neighbours would die with the worker
                self._loop.call_later(entry.job._rules.grace * 0.8, entry.interrupt)
            else:
                entry.interrupt()
            self._show_deadline()

    def cancel_all(self) -> None:
        for entry in self.entries.values():
            self._cancel(entry, Outcome(kinds.INTERRUPTED))

    def _kill_at(self, entry: _Entry, deadline: Deadline) -> None:
        entry.kill_at = deadline.at + max(entry.job._rules.grace, 0.1) * SECOND
        if len(self._kills) > 1000 + 4 * len(self.entries):
            self._kills = sorted(kill for kill in self._kills if kill[0] == kill[2].kill_at)
        heapq.heappush(self._kills, (entry.kill_at, next(self._order), entry, deadline))
        self._show_deadline()

    def _show_deadline(self) -> None:
        kills, slot = self._kills, self._link.slot
        while kills and kills[0][0] != kills[0][2].kill_at:
            heapq.heappop(kills)
        if not kills:
            slot[ledger.DEADLINE] = slot[ledger.CULPRIT] = 0
            return
        at, _, entry, deadline = kills[0]
        # Until its cancel is delivered, the fault lies with whichever job blocks the loop.
        slot[ledger.CULPRIT] = entry.job.id if entry.ending else 0
        ledger.set_deadline(slot, at, deadline.stalls, deadline.length, 0)
