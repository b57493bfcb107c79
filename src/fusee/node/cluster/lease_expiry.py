"""Tells whose lease has run out, by how long this node has seen no renewal.

The database's clock is not trusted for that: a step forward would end every lease at once, before
any keeper has frozen its jobs. Nor does time count in which this node could not look, for the
others may have been shut out too. So after an outage each has a whole lease in which to come back.
"""

from collections.abc import Sequence

from fusee.store.nodes import Owner
from fusee.timing.moments import SECOND

_SHORTEST_GAP = 1.5  # seconds; an idle node looks about twice a second


class LeaseExpiry:
    def __init__(self) -> None:
        self._silent: dict[int, tuple[int, float]] = {}  # each node's last renewal, and since when
        self._looked = 0.0

    def see(self, everyone: Sequence[Owner], now: int, clock: float) -> set[int]:
        """`now` is the database's time of the listing, and `clock` the lease clock after it."""
        before, self._silent, lapsed = self._silent, {}, set()
        gap, self._looked = clock - self._looked, clock
        for owner in everyone:
            lease = (owner.expires - owner.renewed) / SECOND
            renewed, since = before.get(owner.id, (None, clock))
            if gap > max(lease / 2, _SHORTEST_GAP):
                since = clock
            elif renewed != owner.renewed:
                # It renewed a moment before we looked. Believe that only within its safety margin.
                since = clock - min(max((now - owner.renewed) / SECOND, 0), lease / 15)
            self._silent[owner.id] = owner.renewed, since
            if clock - since >= lease:
                lapsed.add(owner.id)
        return lapsed
