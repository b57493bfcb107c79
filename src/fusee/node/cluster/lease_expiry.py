"""Tells whose lease has run out, by how long this node has seen no renewal.

The database's clock is not trusted for that: a step forward would end every lease at once, before
any keeper has frozen its jobs. Nor does time count in which this node could not look, for the
others may have been shut out too. So after an outage each has a whole lease in which to come back.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fusee.store.nodes import Owner
from fusee.timing.moments import SECOND

_SHORTEST_GAP = 1.5  # This is in seconds. An idle node looks about twice a second.


class _Silence(NamedTuple):
    renewed: int  # The node's last renewal has this time, on the database's clock.
    since: float  # No other has been seen since this time, on the lease clock.


class LeaseExpiry:
    def __init__(self) -> None:
        self._silences: dict[int, _Silence] = {}
        self._looked = 0.0

    def see(self, everyone: Sequence[Owner], now: int, clock: float) -> set[int]:
        """The ids of the nodes whose lease has run out.

        `now` is the database's time of the listing, and `clock` the lease clock after it.
        """
        gap = clock - self._looked
        self._looked = clock
        silences, expired = {}, set()
        for owner in everyone:
            lease = owner.lease
            before = self._silences.get(owner.id)
            if gap > max(lease / 2, _SHORTEST_GAP):
                since = clock
            elif before and before.renewed == owner.renewed:
                since = before.since
            else:
                # It renewed a moment before we looked. Believe that only within its safety margin.
                since = clock - min(max((now - owner.renewed) / SECOND, 0), lease / 15)
            silences[owner.id] = _Silence(owner.renewed, since)
            if clock - since >= lease:
                expired.add(owner.id)
        self._silences = silences
        return expired
