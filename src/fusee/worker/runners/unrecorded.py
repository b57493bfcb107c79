"""Finds the processes that C code has started in a worker, of which Python has seen nothing.

They are those in the worker's tree that no record accounts for.
"""

import os
from typing import NamedTuple

from fusee.system.processes import identity, spawn, tree
from fusee.system.processes.identity import Process
from fusee.worker.spawn_records import VARIABLE, Processes

recorded = Processes("")  # These are all that Python has started in this worker, for whomever.


class _Look(NamedTuple):
    """A look at the process table that found none. The next need read only what is newer."""

    at: float
    last_pid: int
    children: int  # This is the usage of the worker's ended children.


_last_empty_look = _Look(0.0, 0, 0)


def may_exist() -> bool:
    """A cheap test. A worker that has never had a child has no orphan either."""
    return spawn.has_children() or spawn.usage_of_ended_children() != _last_empty_look.children


def started_since(moment: float, worker_marker: str) -> list[Process]:
    """Those that have no parent among the worker's other processes."""
    global _last_empty_look
    if not (worker_marker and may_exist()):  # Without a marker, the job runs in its caller.
        return []
    look = _Look(identity.process_clock(), identity.last_pid(), spawn.usage_of_ended_children())
    me = os.getpid()
    own_tree = tree.Tree(me, identity.start_time(me), worker_marker)
    newer = own_tree._replace(pid=0, started=_last_empty_look.at - identity.START_TIME_PRECISION)
    found = []
    if tree.may_have_members(newer, _last_empty_look.last_pid):
        members, accounted = tree.members([own_tree, tree.Tree(seen=recorded.roots)])
        pids = {process.pid for process in members}
        found = [
            process
            for process in set(members) - set(accounted)
            if process.parent not in pids and not identity.variable(process.pid, VARIABLE)
        ]
    if not found:
        _last_empty_look = look
    return [process for process in found if process.started >= moment]


def still_unrecorded(processes: list[Process]) -> list[Process]:
    """Another thread may have been just about to record one."""
    known = {(process.pid, process.started) for process in recorded.roots}
    return [one for one in identity.still_alive(processes) if (one.pid, one.started) not in known]


def record_all(worker_marker: str) -> None:
    """Call it after the start hooks, whose processes belong to no job."""
    for process in started_since(0.0, worker_marker):
        recorded.adopt(process)
