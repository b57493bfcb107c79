"""Keeps a node's looks cheap while an old snapshot is open on its server, as in a backup.

The index of lanes then keeps an entry for each job that has started since, and each look and claim
would pass over them all. So once a whole look has found nothing for the node, it reads only the
jobs with later ids for half a second. Its own transactions end that at once if they make a job
ready. An older job that another process makes ready is found by the next whole look.
"""

import time
from collections.abc import Sequence

from fusee.node.pacing import LONGEST_POLL
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.change import Change
from fusee.store.queries import new_jobs, outlook
from fusee.store.queries.outlook import Outlook


class Shortcut:
    def __init__(self, app: str) -> None:
        self._app = app
        self.is_needed = False
        self.ends = 0.0  # on the monotonic clock
        self._newest: int | None = None  # the last job from before the last whole look
        self._looked = 0.0

    def look(self, db: Session, placements: Sequence[int]) -> Outlook:
        if self._newest is not None and time.monotonic() < self.ends:
            arrivals = new_jobs.ready_after(db, self._app, self._newest)
            if arrivals is not None:
                return outlook.look(db, self._app, placements, arrivals)
        self.ends, self._looked = 0.0, time.monotonic()
        self._newest = new_jobs.newest_id(db) if self.is_needed else None
        return outlook.look(db, self._app, placements)

    def begin(self) -> None:
        """The last look was a whole one, and found no job for this node."""
        if self._newest is not None:
            self.ends = self._looked + LONGEST_POLL

    def end(self) -> None:
        self.ends, self._newest = 0.0, None

    def observe(self, change: Change) -> None:
        if change.readied:
            self.end()
