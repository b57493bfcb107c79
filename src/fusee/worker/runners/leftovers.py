"""Ends what an attempt that did not succeed has left running, before the attempt is reported."""

import time

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.system.processes import identity, tree
from fusee.system.processes.identity import Process
from fusee.worker.context import RunningJob
from fusee.worker.runners.spawned_work import VARIABLE
from fusee.worker.spawn_records import Processes, SpawnedWork

# After these the function may run again, and must not meet what it had started.
UNFINISHED = (kinds.FAILED, kinds.ABORTED, kinds.WAITING)
POLL_INTERVAL = 0.02
_EXPLAIN_AFTER = 1.0


class Leftovers:
    """Processes get TERM and then KILL. A call in an executor can only be waited for."""

    def __init__(
        self, job: RunningJob, work: SpawnedWork, outcome: Outcome, *, cut_short: bool
    ) -> None:
        self._job = job
        self._work = work
        self._outcome = outcome
        self._cut_short = cut_short
        # After a timeout or a cancel, the keeper kills the whole worker once the grace is over.
        grace = job._rules.grace / 2 if cut_short else job._rules.grace
        self._kill_at = time.monotonic() + grace
        self._explain_at: float | None = time.monotonic() + _EXPLAIN_AFTER
        self._members: list[Process] = []
        self._starts_seen = 0
        self.ended_a_process = False

    @property
    def is_grace_over(self) -> bool:
        return time.monotonic() > self._kill_at

    def step(self, *, tasks: int = 0, is_in_call: bool = False) -> bool:
        """Sends the signals that are due. Returns whether anything is left.

        `is_in_call` says that the job's own function has not returned yet.
        """
        # The calls are counted first, since one may start a process and then return.
        calls = sum(not owner.is_spared for owner in self._work.calls.copy().values())
        self._signal_processes()
        if not (tasks or calls or is_in_call or self._members):
            return False
        if self._explain_at is not None and time.monotonic() > self._explain_at:
            self._explain_at = None
            self._explain(tasks, calls, is_in_call)
        return True

    def _signal_processes(self) -> None:
        groups = [
            group
            for owner, group in self._work.processes.copy().items()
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

    def _explain(self, tasks: int, calls: int, is_in_call: bool) -> None:
        """The error is given too, since a timeout or a cancel during the wait would replace it."""
        left = [f"process {process.pid}" for process in self._members]
        if is_in_call:
            left.append("its own thread")
        if tasks:
            left.append(f"asyncio tasks ({tasks})")
        if calls:
            left.append(f"calls in an executor ({calls})")
        self._job.log(
            f"fusee: this attempt counts as running until these have ended: {', '.join(left)}."
        )
        if self._outcome.error and not self._cut_short:
            self._job.log(f"fusee: it failed with: {self._outcome.error}")
        self._job._link.ring()
