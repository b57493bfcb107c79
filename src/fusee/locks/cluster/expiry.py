"""Decides when the lease of another holder has ended, without trusting any one wall clock.

A holder relies on its lock for less than a lease after each renewal. So a waiter that has itself
seen no renewal for a whole lease may take the lock, whatever any wall clock says.

A caller that has only just arrived should not have to watch for that long when the holder died
hours ago. A short watch is enough if two independent measures say that the lease is over: the
database's clock, and the clocks of the two machines. The short watch is for the case that both were
stepped together, as when the database runs on this machine. A live holder then renews during it.
"""

import time

from fusee.store.cluster_locks import LockRow
from fusee.system.clock import lease_clock

_MISSED_RENEWALS = 2  # The short watch lasts for this many of the holder's renewals.


def renewal_interval(lease: float) -> float:
    return min(lease / 5, 1.0)


class ExpiryWatch:
    """Remembers for how long one waiter has seen the same renewal of a lock."""

    def __init__(self) -> None:
        self._last_seen: LockRow | None = None
        self._unchanged_since = 0.0
        self._saw_change = False

    def has_ended(self, row: LockRow) -> bool:
        """Call it with the row each time that it has been read."""
        last = self._last_seen
        if last is None or last.token != row.token or last.holder.renewed != row.holder.renewed:
            self._unchanged_since = lease_clock()
            self._saw_change = last is not None
        self._last_seen = row
        if row.abandoned:
            return True
        if not row.has_lease:
            return False
        return lease_clock() - self._unchanged_since >= _time_to_watch(row)

    def is_confirming(self, row: LockRow) -> bool:
        """Whether the lease seems to have ended, and the watch has seen no sign of life so far."""
        return row.expired and not self._saw_change


def _time_to_watch(row: LockRow) -> float:
    lease = row.holder.lease
    expired_by_machine_clocks = time.time() >= row.holder.renewed + lease
    if row.expired and expired_by_machine_clocks:
        return _MISSED_RENEWALS * renewal_interval(lease)
    return lease
