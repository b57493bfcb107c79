"""Stops the node's jobs before its lease runs out, so that no second copy runs beside them."""

from fusee.model import outcome as kinds
from fusee.model.outcome import Outcome
from fusee.node.keeper.children import Children
from fusee.system.clock import lease_clock, ticks
from fusee.system.processes import ledger, tree
from fusee.system.processes.identity import Process
from fusee.timing.durations import format_duration

_LOOK_AGAIN = 0.1
_FREEZE_AGAIN = 300_000  # microseconds: anyone's SIGCONT, as a service manager's, thaws a job


class Freezer:
    def __init__(self, children: Children, limit: float) -> None:
        self._children = children
        self._limit = limit
        self._until: float | None = None  # None where there are no leases
        self._stopped: list[Process] | None = None
        self._since = self._all_frozen_at = 0

    @property
    def frozen(self) -> bool:
        return self._stopped is not None

    def extend(self, until: float) -> None:
        self._until = until
        if self._stopped is not None and lease_clock() < until:
            self._children.ledger.keeper[ledger.FROZEN] += ticks() - self._since
            self._kill_lapsed_holders()
            tree.thaw(self._stopped)
            self._stopped = None

    def _kill_lapsed_holders(self) -> None:
        """A frozen job renews no lock, and must not run one more step beside the next holder."""
        children, now = self._children, lease_clock()
        lapsed = [c for c in children.by_serial.values() if 0 < c.slot[ledger.LOCK_ENDS] <= now]
        if lapsed:
            children.check_deadlines()  # gives them their reason
            tree.kill(children.trees(lapsed))

    def check(self) -> float | None:
        """Seconds until it must look again."""
        if self._until is None:
            return None
        left = self._until - lease_clock()
        if left > 0:
            return left
        if self._stopped is None:
            self._since, self._stopped = ticks(), []
        # A worker that the fork server was still making appears only after the first round.
        known = {process.pid: process for process in self._stopped}
        awake = list(self._children.by_serial.values())
        if ticks() - self._all_frozen_at > _FREEZE_AGAIN:
            self._all_frozen_at = ticks()
        else:
            awake = [child for child in awake if child.slot[ledger.PID] not in known]
        if awake:
            known |= {process.pid: process for process in tree.freeze(self._children.trees(awake))}
            self._stopped = list(known.values())
        if -left < self._limit:
            return min(self._limit + left, _LOOK_AGAIN)
        # Frozen jobs keep their own locks and transactions, which others may be waiting for.
        reason = f"ended: its node could not reach the database for {format_duration(self._limit)}"
        for child in self._children.by_serial.values():
            self._children.terminate(child, Outcome(kinds.INTERRUPTED, reason), 0)
        return None
