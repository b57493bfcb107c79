"""Ends the holder of a lock, with everything that it started."""

import os
import time

from fusee.locks.common.waiting import POLL
from fusee.locks.local.files import owners
from fusee.locks.local.files.record import Record
from fusee.system.processes.identity import Process
from fusee.system.processes.termination import terminate
from fusee.system.processes.tree import Tree


def find_holders(path: str, record: Record | None) -> list[Process]:
    """The holders that this process can end."""
    holders = owners.confirmed(path, record)
    if not holders:  # The lock may be just changing hands.
        time.sleep(POLL)
        holders = owners.confirmed(path, record)
    if any(process.pid == os.getpid() for process in holders):
        return []  # It is another thread, or the wrapper around this very process.
    return holders


def terminate_holders(holders: list[Process], record: Record | None, grace: float) -> bool:
    """Returns whether they, and all that they started, are dead."""
    trees = []
    for process in holders:
        variable, value = owners.marker(process.pid, process.started)
        trees.append(Tree(process.pid, process.started, marker=value, variable=variable))
    relays = [record.pid] if record and record.is_wrapper else []
    return terminate(trees, grace, relays=relays)
