"""Keeps a node's looks cheap while an old snapshot is open on its server, as in a backup.

The index of lanes then keeps an entry for each job that has started since, and each look and claim
would pass over them all. So for half a second after a whole look, a node goes by where that found
each lane to begin, and by the jobs with later ids. Its own transactions end that at once if they
make a job ready. An older job that another process makes ready is found by the next whole look.
"""

import time
from collections.abc import Sequence

from fusee.model.jobs.lanes import KnownFront, Lane, Position
from fusee.node.pacing import LONGEST_POLL
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.change import Change
from fusee.store.queries import new_jobs, outlook
from fusee.store.queries.outlook import Outlook

_MOST_LANES = 4  # Finding where one begins takes a pass over its entries.


class Shortcut:
    def __init__(self, app: str) -> None:
        self._app = app
        self.is_needed = False
        self.ends = 0.0  # on the monotonic clock
        self._newest: int | None = None  # the last job from before the last whole look
        self._looked = 0.0
        self._lanes: list[Lane] = []  # those in which that look found jobs
        self._starts: dict[int, Position] | None = None  # of those, once they have been read

    def look(self, db: Session, placements: Sequence[int]) -> Outlook:
        if self._newest is not None and time.monotonic() < self.ends:
            fronts = self._fronts(db, self._newest)
            if fronts is not None:
                return outlook.look(db, self._app, placements, fronts)
        self.ends, self._looked = 0.0, time.monotonic()
        self._newest = new_jobs.newest_id(db) if self.is_needed else None
        return outlook.look(db, self._app, placements)

    def _fronts(self, db: Session, newest: int) -> dict[int, KnownFront] | None:
        """None if only a whole look can tell."""
        arrivals = new_jobs.ready_after(db, self._app, newest)
        if arrivals is None:
            return None
        if self._starts is None:
            starts = {
                one.key: new_jobs.first_of_lane(db, self._app, one.key) for one in self._lanes
            }
            self._starts = {key: start for key, start in starts.items() if start}
        if any(key in arrivals and arrivals[key][0] < start for key, start in self._starts.items()):
            return None
        return {**{key: [job.id for job in jobs] for key, jobs in arrivals.items()}, **self._starts}

    def begin(self, lanes: list[Lane]) -> None:
        """The last look was a whole one, and found jobs for this node in these lanes."""
        if self._newest is not None and len(lanes) <= _MOST_LANES:
            self.ends = self._looked + LONGEST_POLL
            self._lanes, self._starts = lanes, None

    def end(self) -> None:
        self.ends, self._newest = 0.0, None

    def observe(self, change: Change) -> None:
        if change.readied or change.has_passed_a_front:
            self.end()
