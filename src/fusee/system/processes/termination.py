"""Ends process trees gracefully: TERM, a time to clean up, and then KILL."""

import time
from collections.abc import Collection, Sequence

from fusee.system.processes import identity, tree
from fusee.system.processes.identity import Process
from fusee.system.processes.tree import Tree

_KILL_PATIENCE = 5.0
_RESCAN_INTERVAL = 0.1


def terminate(trees: Sequence[Tree], grace: float, *, relays: Collection[int] = ()) -> bool:
    """Returns whether every member is dead.

    `relays` are the PIDs of processes that pass signals on. They get no TERM while any other
    member does, since their commands would then get two.
    """
    deadline = time.monotonic() + grace
    members = _members(trees)
    not_relays = [process for process in members if process.pid not in relays]
    tree.ask_to_end(not_relays or members)
    tree.thaw(members)  # A stopped process cannot act on TERM.
    while members:
        # A child whose parent dies can no longer be found through it, so each becomes a root.
        roots = [*trees, *(Tree(process.pid, process.started) for process in members)]
        if time.monotonic() >= deadline:
            return tree.kill(roots, _KILL_PATIENCE)
        rescan_at = min(deadline, time.monotonic() + _RESCAN_INTERVAL)
        while time.monotonic() < rescan_at and identity.still_alive(members):
            time.sleep(0.002)
        members = _members(roots)
    return True


def _members(trees: Sequence[Tree]) -> list[Process]:
    return list({member for found in tree.members(trees) for member in found})
