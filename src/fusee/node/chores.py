"""What a node does now and then, between turns: recovery, pruning and saving counts."""

import contextlib
import math
import random
import time

from fusee.node.cluster.membership import Membership
from fusee.node.settings import Settings
from fusee.store.jobs import pruning
from fusee.store.jobs.change import Change
from fusee.store.queries.outlook import Outlook
from fusee.store.schedules import declarations
from fusee.system.processes import identity
from fusee.timing.moments import SECOND

_RECOVER_EVERY = 0.25
_RECOVERIES_A_SECOND = 16  # by all nodes together
_PRUNE_EVERY = 10.0
# Measures are saved in a lull, so that they make no job late. All these times are in seconds.
_SAVE_MEASURES_AFTER = 1.0
_SAVE_MEASURES_BY = 5.0  # even with no lull
_LULL = 0.1
_IDLE_AFTER = 1.0
_FOLD_AFTER = 300  # rows of tallies; pruning folds the rest
_MOST_BATCHES = 4  # At most this many are pruned between two turns.


class Chores:
    def __init__(self, member: Membership, settings: Settings) -> None:
        self._member = member
        self._pruner = pruning.Pruner(settings.retention)
        self._nodes = {member.id}
        self._version: int | None = None  # of the app, which rises when a node joins
        self._recover_at = self._prune_at = 0.0
        self._unsaved_since = math.inf
        self._busy_at = 0.0
        # The history may run this many rows past its cap before pruning comes first.
        self._allowed_excess = max(settings.keep_rows // 4, 2 * pruning.BATCH)
        self._is_far_behind = False
        self._finished = 0  # This counts the jobs that pruning has not yet made up for.
        member.observers.append(self._count)

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    def at_start(self) -> None:
        member = self._member
        self._nodes = member.recover()
        member.clear_leftovers()

    def fire_boot_schedules(self) -> None:
        def fire(change: Change) -> None:
            if rows := declarations.boot_schedules(change, self._member.read_host(change.db)):
                declarations.fire_at_boot(change, rows, int(identity.boot_time() * SECOND))

        self._member.change_and_log(fire)

    def run(self, found: Outlook, *, busy: bool) -> bool:
        """Whether jobs may have come back, or been added."""
        now = time.monotonic()
        have_nodes_changed = False
        if now >= self._recover_at and (found.version != self._version or self.node_count > 1):
            left = self._member.recover()
            self._recover_at = now + self._recovery_gap(len(left))
            have_nodes_changed = self._nodes != left or found.version != self._version
            self._nodes, self._version = left, found.version
        if busy:
            self._busy_at = now
        due_after = pruning.BATCH if self._is_far_behind else self._allowed_excess
        if now >= self._prune_at or self._finished >= due_after:
            self._prune(is_idle=now - self._busy_at > _IDLE_AFTER)
        if self._member.unfolded_tallies >= _FOLD_AFTER:
            self._member.fold_tallies()
        if now >= self._save_measures_at:
            self._member.save_measures()
        self._unsaved_since = min(self._unsaved_since, now) if self._member.measures else math.inf
        return have_nodes_changed

    def _recovery_gap(self, node_count: int) -> float:
        """Each look reads every node's row, so many nodes share the work by looking less often."""
        gap = min(node_count / _RECOVERIES_A_SECOND, self._member.shortest_lease / 4)
        return max(gap * random.uniform(0.5, 1), _RECOVER_EVERY)

    @property
    def _save_measures_at(self) -> float:
        in_a_lull = max(self._unsaved_since + _SAVE_MEASURES_AFTER, self._busy_at + _LULL)
        return min(in_a_lull, self._unsaved_since + _SAVE_MEASURES_BY)

    @property
    def next_due(self) -> float:
        return min(self._prune_at, self._save_measures_at)

    def _prune(self, *, is_idle: bool) -> None:
        member = self._member
        with contextlib.suppress(OSError):
            member.presence.hold()
        # A turn can finish more jobs than one batch deletes, and pruning must not lose that race.
        for _ in range(min(_MOST_BATCHES, 1 + self._finished // pruning.BATCH)):
            excess = member.change_and_log(self._pruner.prune)
            self._is_far_behind = excess >= self._allowed_excess
            self._finished = max(0, self._finished - pruning.BATCH) if self._is_far_behind else 0
            if not self._is_far_behind:
                break
        pause = 0.01 if is_idle else 0.1  # Beyond that, jobs come first.
        self._prune_at = time.monotonic() + (pause if excess else _PRUNE_EVERY)

    def _count(self, change: Change) -> None:
        self._finished += max(0, change.tallies.kept.done + change.tallies.kept.failed)
