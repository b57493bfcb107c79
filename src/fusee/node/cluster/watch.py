"""Chooses the few nodes that watch for new work, so that one job does not wake them all.

Nodes that can start the same jobs form a group. Up to three of a group are its watchers, which
listen for hints and wake for the times at which something is due. The others stand by, and only
poll. The least loaded nodes watch, so a watcher that fills up is relieved. Nothing but the time
that a job waits depends on any of this: each node still takes whatever its poll finds.
"""

import time
from collections.abc import Callable
from enum import IntEnum

from fusee.node.cluster.membership import Membership
from fusee.store import nodes
from fusee.store.nodes import Watcher

WATCHERS = 3
# Seconds between two reviews. A watcher's load must be known soon, and the others are many.
_WATCHERS_GAP, _OTHERS_GAP = 0.1, 0.45
_UNKNOWN = Watcher(node=0, group=0, load=0)


class Load(IntEnum):
    """The steps are coarse, since a watcher writes its row at each change."""

    LIGHT = 0
    HALF = 1
    FULL = 2

    @classmethod
    def of(cls, jobs: int, workers: int) -> "Load":
        if jobs >= workers:
            return cls.FULL
        return cls.HALF if 2 * jobs >= workers else cls.LIGHT


class Watch:
    def __init__(
        self, member: Membership, group: Callable[[], int | None], load: Callable[[], Load]
    ) -> None:
        """`group` gives None while the node starts no jobs."""
        self._member, self._group, self._load = member, group, load
        self.is_watcher = False
        self._in_row: Watcher | None = None  # what the other nodes have been told
        self._review_at = 0.0

    def review_if_due(self, node_count: int) -> None:
        if node_count <= WATCHERS:
            self.is_watcher = True
        elif time.monotonic() >= self._review_at:
            self.review()
            self._review_at = time.monotonic() + (_WATCHERS_GAP if self.is_watcher else _OTHERS_GAP)

    def review(self) -> None:
        member, group = self._member, self._group()
        own = None if group is None else Watcher(member.id, group, self._load())
        if own and self._count_ahead(own) >= WATCHERS:
            own = None
        if own != self._in_row:
            self._in_row = _UNKNOWN  # The answer to the commit may be lost.
            member.change(lambda change: nodes.set_watcher(change.db, member.id, own))
            self._in_row = own
        self.is_watcher = own is not None

    def _count_ahead(self, own: Watcher) -> int:
        """The watchers that come before this node. Only a lighter load takes another's place."""
        database = self._member.database
        watchers = database.read(lambda db: nodes.watchers(db, database.app, own.group))
        others = [one for one in watchers if one.node != own.node]
        if len(others) == len(watchers):
            return sum(one.load <= own.load for one in others)
        return sum((one.load, one.node) < (own.load, own.node) for one in others)
