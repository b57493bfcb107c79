"""Ends the holder of a lock, with everything that it started."""

import os
import time

from fusee.locks.local import owners
from fusee.locks.local.record import Record
from fusee.locks.local.waiting import POLL
from fusee.system.processes.ending import end
from fusee.system.processes.tree import Tree


def end_holder(path: str, record: Record | None, grace: float) -> list[int] | None:
    """The PIDs of the holders, now dead. None if some part of their trees could not be ended."""
    holders = owners.confirmed(path, record)
    if not holders:  # the lock may be just changing hands
        time.sleep(POLL)
        holders = owners.confirmed(path, record)
    if any(process.pid == os.getpid() for process in holders):
        return []  # another thread, or the wrapper around this very process
    trees = []
    for process in holders:
        variable, value = owners.marker(process.pid, process.started)
        trees.append(Tree(process.pid, process.started, value, variable=variable))
    relays = [record.pid] if record and record.wrapper else []
    if trees and not end(trees, grace, relays):
        return None
    return [process.pid for process in holders]
