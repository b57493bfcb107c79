"""Ends process trees politely: TERM, a time to clean up, then KILL."""

import time
from collections.abc import Collection, Sequence

from fusee.system.processes import identity, tree
from fusee.system.processes.tree import Tree

_KILL_PATIENCE = 5.0


def terminate(trees: Sequence[Tree], grace: float, relays: Collection[int] = ()) -> bool:
    """Says whether every member is dead.

    `relays` are PIDs that pass signals on. They get no TERM, or their commands would get two.
    """
    deadline = time.monotonic() + grace
    known = _members(trees)
    tree.ask_to_end([p for p in known if p.pid not in relays] or known)
    tree.thaw(known)  # a stopped process cannot act on TERM
    while known:
        # A child whose parent has died is no longer found by descent, so each becomes a root.
        roots = [*trees, *(Tree(p.pid, p.started) for p in known)]
        if time.monotonic() >= deadline:
            return tree.kill(roots, _KILL_PATIENCE)
        look_again = min(deadline, time.monotonic() + 0.1)
        while time.monotonic() < look_again and any(
            identity.is_alive(p.pid, p.started) for p in known
        ):
            time.sleep(0.002)
        known = _members(roots)
    return True


def _members(trees: Sequence[Tree]) -> list[identity.Process]:
    return list({member for found in tree.members(trees) for member in found})
