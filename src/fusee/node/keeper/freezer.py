"""Stops the node's jobs before its lease runs out, so that no second copy runs beside them."""

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.node.keeper.children import Children
from fusee.system.clock import lease_clock, ticks
from fusee.system.processes import ledger, tree
from fusee.system.processes.identity import Process
from fusee.timing.durations import format_duration

_CHECK_INTERVAL = 0.1  # This is in seconds, and applies while the jobs are frozen.
# Anyone's SIGCONT thaws a job, as a service manager's does. So all are frozen again this often.
_REFREEZE_MICROSECONDS = 300_000


class Freezer:
    def __init__(self, children: Children, limit: float) -> None:
        """Jobs that have been frozen for `limit` seconds are ended."""
        self.frozen = False
        self._children = children
        self._limit = limit
        self._safe_until: float | None = None  # It stays None on SQLite, which has no leases.
        self._stopped: dict[int, Process] = {}
        self._frozen_at = 0
        self._all_frozen_at = 0

    def extend(self, until: float) -> None:
        """The supervisor has renewed its lease, so jobs may run until this time."""
        self._safe_until = until
        if self.frozen and lease_clock() < until:
            self._children.ledger.keeper[ledger.FROZEN] += ticks() - self._frozen_at
            self._kill_holders_of_expired_locks()
            tree.thaw(list(self._stopped.values()))
            self._stopped = {}
            self.frozen = False

    def _kill_holders_of_expired_locks(self) -> None:
        """A frozen job renews no lock, and must not run one more step beside the next holder."""
        now = lease_clock()
        everyone = self._children.by_serial.values()
        expired = [child for child in everyone if 0 < child.slot[ledger.LOCK_ENDS] <= now]
        if expired:
            self._children.check_deadlines()  # This records why they were ended.
            tree.kill(self._children.trees(expired))

    def check(self) -> float | None:
        """Freezes the jobs if the time has come. Returns the seconds until it must be called."""
        if self._safe_until is None:
            return None
        now = lease_clock()
        if now < self._safe_until:
            return self._safe_until - now
        if not self.frozen:
            self.frozen = True
            self._frozen_at = ticks()
        self._freeze()
        give_up_at = self._safe_until + self._limit
        if now < give_up_at:
            return min(give_up_at - now, _CHECK_INTERVAL)
        # Frozen jobs keep their own locks and transactions, which others may be waiting for.
        reason = f"ended: its node could not reach the database for {format_duration(self._limit)}"
        for child in self._children.by_serial.values():
            self._children.terminate(child, Outcome(kinds.INTERRUPTED, reason), grace=0)
        return None

    def _freeze(self) -> None:
        children = list(self._children.by_serial.values())
        if ticks() - self._all_frozen_at > _REFREEZE_MICROSECONDS:
            self._all_frozen_at = ticks()
        else:
            # A worker that the fork server was still making appears only after the first round.
            children = [child for child in children if child.pid not in self._stopped]
        if children:
            for process in tree.freeze(self._children.trees(children)):
                self._stopped[process.pid] = process
