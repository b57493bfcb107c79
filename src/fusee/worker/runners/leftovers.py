"""Ends what an attempt that did not succeed has left running, before the attempt is reported."""

import os
import threading
import time
from collections.abc import Callable

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.nodes.messages import EndsWithWorker, Lingering
from fusee.model.text.cleaning import counted
from fusee.system.processes import identity, tree
from fusee.system.processes.identity import Process
from fusee.worker.context import RunningJob
from fusee.worker.runners import unrecorded
from fusee.worker.runners.recycling import Recycling
from fusee.worker.runners.spawned_work import owner_for
from fusee.worker.spawn_records import VARIABLE, Processes

# After these the function may run again, and must not meet what it had started.
UNFINISHED = (kinds.FAILED, kinds.ABORTED, kinds.WAITING)
POLL_INTERVAL = 0.02
_EXPLAIN_AFTER = 1.0
# A thread that has not ended this many seconds after its exception is in a blocking call.
_UNWINDING = 0.25


class Leftovers:
    """Processes get TERM and then KILL. Threads get the grace, an exception, and at last the end of
    their worker. A call in an executor can only be waited for.
    """

    def __init__(
        self,
        job: RunningJob,
        outcome: Outcome,
        recycling: Recycling,
        *,
        began: float,
        cut_short: bool = False,
        neighbours_began: Callable[[], float] = lambda: float("inf"),
    ) -> None:
        """`neighbours_began` gives the start of the worker's oldest job that is still at work.

        That and `began` are on the process clock.
        """
        self._job = job
        self.work = owner_for(job).work
        self._outcome = outcome
        self._recycling = recycling
        self._cut_short = cut_short
        self._neighbours_began = neighbours_began
        # After a timeout or a cancel, the keeper kills the whole worker once the grace is over.
        grace = job._rules.grace / 2 if cut_short else job._rules.grace
        self._kill_at = time.monotonic() + grace
        self._explain_at = time.monotonic() + _EXPLAIN_AFTER
        self._explanation = ""
        self._members: list[Process] = []
        self._starts_seen = 0
        self._unrecorded = unrecorded.started_since(began, job._link.marker)
        self._interrupted: set[threading.Thread] = set()
        self._has_asked_for_end = False
        self.ended_a_process = False

    @property
    def is_grace_over(self) -> bool:
        return time.monotonic() > self._kill_at

    def step(self, *, tasks: int = 0, is_in_call: bool = False) -> bool:
        """Sends the signals that are due. Returns whether anything is left.

        `is_in_call` says that the job's own function has not returned yet.
        """
        # Calls and threads are counted first, since one may start a process and then end.
        calls = sum(not owner.is_spared for owner in self.work.calls.copy().values())
        threads = self._end_threads()
        self._claim_unrecorded()
        self._signal_processes()
        left = [f"process {process.pid}" for process in (*self._members, *self._unrecorded)]
        in_worker = [f"the thread {thread.name}" for thread in threads]
        if is_in_call:
            in_worker.append("the job's own thread")
        if tasks:
            in_worker.append(counted(tasks, "asyncio task"))
        if calls:
            in_worker.append(f"{counted(calls, 'call')} in an executor")
        if in_worker:
            left.append(f"{', '.join(in_worker)} of worker process {os.getpid()}")
        if left and time.monotonic() > self._explain_at:
            self._explain(", ".join(left))
        return bool(left)

    def _end_threads(self) -> list[threading.Thread]:
        """Returns those that are to be waited for."""
        link = self._job._link
        threads = [
            thread
            for thread, owner in self.work.threads.copy().items()
            if thread.is_alive() and not owner.is_spared
        ]
        if link.terminating:  # They end with the worker, and nothing is reported before that.
            return []
        if not threads or not self.is_grace_over:
            return threads
        # The app may have kept such a thread in a global, for its later jobs to use.
        self._recycling.leave("its job failed and left a thread running")
        for thread in set(threads) - self._interrupted:
            self._interrupted.add(thread)
            link.interrupt_thread(thread.ident or 0)
        if time.monotonic() > self._kill_at + _UNWINDING and not self._has_asked_for_end:
            self._has_asked_for_end = True
            link.report(EndsWithWorker(self._job.id, self._outcome))
            link.ring()
        return threads

    def _claim_unrecorded(self) -> None:
        """Such a process may be a neighbour's, for as long as one that is older than it runs."""
        if not self._unrecorded:
            return
        oldest = self._neighbours_began()
        alive = unrecorded.still_unrecorded(self._unrecorded)
        self._unrecorded = [process for process in alive if process.started >= oldest]
        for process in alive:
            if process.started < oldest:
                self.work.job_itself.processes().adopt(process)

    def _signal_processes(self) -> None:
        groups = [
            group
            for owner, group in self.work.processes.copy().items()
            if self._cut_short or not owner.is_spared
        ]
        starts = sum(group.starts for group in groups)
        has_new_starts = starts != self._starts_seen
        self._starts_seen = starts
        if not has_new_starts and not self._members:
            return
        known = {process.pid for process in self._members}
        trees = [self._tree(group) for group in groups]
        first_pids = [group.first_pid for group in groups]
        if not known and not any(map(tree.may_have_members, trees, first_pids)):
            return
        self._members = list({process for found in tree.members(trees) for process in found})
        if not self._members:
            return
        self.ended_a_process = True
        if self.is_grace_over:
            tree.kill(trees)
        elif has_new_starts:  # What a process starts in order to clean up gets no TERM.
            tree.ask_to_end([process for process in self._members if process.pid not in known])

    def _tree(self, group: Processes) -> tree.Tree:
        return tree.Tree(
            started=group.first_started - identity.START_TIME_PRECISION,
            marker=group.marker,
            variable=VARIABLE,
            seen=[*group.roots, *self._members],
        )

    def _explain(self, left: str) -> None:
        """The error is given too, since a timeout or a cancel during the wait would replace it."""
        job = self._job
        if left == self._explanation:
            return
        if not self._explanation:
            job.log(f"fusee: this attempt counts as running until these have ended: {left}.")
            if self._outcome.error and not self._cut_short:
                job.log(f"fusee: it failed with: {self._outcome.error}")
        self._explanation = left
        self._explain_at = time.monotonic() + _EXPLAIN_AFTER
        job._link.report(Lingering(job.id, left))
        job._link.ring()
