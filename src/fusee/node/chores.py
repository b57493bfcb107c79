"""What a node does now and then, between turns: recovery, retiring, pruning and alerts."""

import contextlib
import time

from fusee.node.alerts.watch import Alerts
from fusee.node.membership import Membership
from fusee.node.settings import Settings
from fusee.store import declarations, pruning
from fusee.store.change import Change
from fusee.store.outlook import Outlook
from fusee.system import processes
from fusee.timing.moments import SECOND

_RECOVER_EVERY = 0.25
_PRUNE_EVERY = 10.0


class Chores:
    def __init__(self, member: Membership, settings: Settings) -> None:
        self._member = member
        self._settings = settings
        self._nodes = {member.id}
        self._recover_at = self.prune_at = 0.0
        self._alerts = Alerts(member)
        self.learn = self._alerts.learn

    def at_start(self) -> None:
        member = self._member
        self._nodes = member.recover()
        member.clear_leftovers()

    def fire_boot_schedules(self) -> None:
        def fire(change: Change) -> None:
            if rows := declarations.boot_schedules(change):
                declarations.fire_at_boot(change, rows, int(processes.boot_time() * SECOND))

        self._member.tell(fire)

    def run(self, found: Outlook, busy: bool) -> bool:
        """Whether jobs may have come back, or been added."""
        member, now, gone = self._member, time.monotonic(), False
        if now >= self._recover_at and (found.nodes > 1 or len(self._nodes) > 1):
            self._recover_at = now + _RECOVER_EVERY
            left = member.recover()
            if gone := bool(self._nodes - left or found.nodes > len(left)):
                member.tell(declarations.retire)
            self._nodes = left
        if now >= self.prune_at:
            self.prune_at = now + _PRUNE_EVERY
            with contextlib.suppress(OSError):
                member.presence.hold()
            retention = self._settings.retention
            if behind := member.tell(lambda change: pruning.prune(change, retention)):
                # Jobs come first, unless the history has run well past its cap.
                relaxed = busy and behind < max(retention.rows // 4, 2 * pruning.BATCH)
                self.prune_at = time.monotonic() + (0.1 if relaxed else 0.0 if busy else 0.01)
        return self._alerts.check() or gone
