"""Finds and signals everything that a process started.

A process group misses children that call `setsid`, as timeout(1) does, and following parents misses
orphans. So a tree consists of its root's session (on Windows, its Job Object), every process that
carries the tree's marker in its environment, and all the descendants of those.
"""

import contextlib
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fusee.system.processes import identity
from fusee.system.processes.identity import Process

if sys.platform == "win32":
    from fusee.system.windows import tree as _platform
else:
    from fusee.system.posix import tree as _platform

MARKER = "FUSEE_RUN"

# macOS shows nobody the environment of its own programs, such as /bin/sleep. An orphan of that kind
# in a new session can be found only if it was seen earlier; see `Tree.seen`.
MARKER_MAY_BE_HIDDEN = sys.platform == "darwin"

# PIDs start again from the bottom when they run out, but cannot go all the way round in this time.
_YOUNG_SECONDS = 1.0
_FEW_PIDS = 64
_MOST_LOOKS = 8  # A busy machine always has newer processes.


class Tree(NamedTuple):
    pid: int = 0  # The root's PID, or 0 if only the marker is known.
    started: float = 0.0
    marker: str = ""  # Members have this value in the environment variable `variable`.
    since: float = 0.0  # Other sessions that are older than this were left by an earlier job.
    variable: str = MARKER
    seen: Sequence[Process] = ()  # These were members at an earlier look, and count as roots too.


def members(trees: Sequence[Tree]) -> list[list[Process]]:
    """The live processes of each tree, from one pass over the process table."""
    table = _platform.table()
    snapshot, listed = _Snapshot(trees, table), set(table)
    # A member may fork and exit during the pass, as a daemon does when it starts.
    for _ in range(_MOST_LOOKS):
        if not (newer := set(identity.all_pids()) - listed):
            break
        listed |= newer
        snapshot.add([found for pid in newer if (found := identity.find(pid))])
    return [snapshot.members_of(tree) for tree in trees]


def may_have_members(tree: Tree, first_pid: int) -> bool:
    """Rules out a young tree without a pass over the process table, where that is possible.

    Linux gives out PIDs in order, so only those from the tree's first one on need a look.
    """
    if not first_pid or identity.process_clock() - tree.started > _YOUNG_SECONDS:
        return True
    table: dict[int, Process] = {}
    checked = first_pid - 1
    # The last PID is read again after each look, since a member may have forked and exited.
    while first_pid <= (last := identity.last_pid()) < first_pid + _FEW_PIDS:
        if last == checked:
            return False
        table |= {
            pid: found for pid in range(checked + 1, last + 1) if (found := identity.find(pid))
        }
        if _Snapshot([tree], table).members_of(tree):
            return True
        checked = last
    return True


class _Snapshot:
    """The process table, indexed by each of the ways in which a process can belong to a tree."""

    def __init__(self, trees: Sequence[Tree], table: dict[int, Process]) -> None:
        self._by_pid: dict[int, Process] = {}
        self._by_parent: dict[int, list[Process]] = defaultdict(list)
        self._by_session: dict[int, list[Process]] = defaultdict(list)
        self._by_marker: dict[tuple[str, str | None], list[Process]] = defaultdict(list)
        self._variables = {tree.variable for tree in trees if tree.marker}
        self._oldest_root = min((tree.started for tree in trees), default=0.0)
        self.add(table.values())

    def add(self, processes: Iterable[Process]) -> None:
        for process in processes:
            self._by_pid[process.pid] = process
            self._by_parent[process.parent].append(process)
            self._by_session[process.session].append(process)
            if process.started >= self._oldest_root:  # Reading an environment is slow.
                for name in self._variables:
                    self._by_marker[name, identity.variable(process.pid, name)].append(process)

    def members_of(self, tree: Tree) -> list[Process]:
        pending = list(self._by_marker[tree.variable, tree.marker]) if tree.marker else []
        for process in tree.seen:
            pending += self._root_and_session(process.pid, process.started)
        pending += self._root_and_session(tree.pid, tree.started)  # The last is visited first.
        own_pid = os.getpid()
        found: dict[int, Process] = {}
        while pending:
            process = pending.pop()
            if process.pid in found or process.pid == own_pid or self._is_leftover(process, tree):
                continue
            found[process.pid] = process
            # Windows goes on naming a dead parent, whose PID may now be this process's.
            children = self._by_parent[process.pid]
            pending += [child for child in children if child.started >= process.started]
        return list(found.values())

    def _root_and_session(self, pid: int, started: float) -> list[Process]:
        """The root comes last, so that it is visited, and so signalled, before its children."""
        root = self._by_pid.get(pid)
        # The kernel reuses no PID that still names a session, so only a live root can be another's.
        if pid <= 1 or (root and root.started != started):
            return []
        session = self._by_session[pid] + _platform.job_object_members(pid, self._by_pid)
        found = [process for process in session if process.started >= started]
        if root:
            found.append(root)
        return found

    def _is_leftover(self, process: Process, tree: Tree) -> bool:
        """Whether an earlier job of the same worker left this process running on purpose."""
        if not tree.since or tree.pid in (process.pid, process.session):
            return False
        return min(other.started for other in self._by_session[process.session]) < tree.since


def _apply(action: Callable[[Process], None], processes: Sequence[Process]) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            action(process)


def freeze(trees: Sequence[Tree]) -> list[Process]:
    """Stops the trees. It looks again until it finds no member that was forked meanwhile."""
    stopped: dict[int, Process] = {}
    while True:
        everyone = [process for found in members(trees) for process in found]
        running = [process for process in everyone if process.pid not in stopped]
        if not running:
            return list(stopped.values())
        _apply(_platform.suspend, running)
        stopped.update((process.pid, process) for process in running)


def thaw(stopped: Sequence[Process]) -> None:
    _apply(_platform.resume, identity.still_alive(stopped))


def kill_one(pid: int, started: float) -> None:
    process = identity.find(pid) if pid > 1 else None
    if process and process.started == started:
        _apply(_platform.kill, [process])


def ask_to_end(processes: Sequence[Process]) -> None:
    _apply(_platform.ask_to_end, processes)


def kill(trees: Sequence[Tree], patience: float = 0.0) -> bool:
    """Kills the trees, and returns whether all members were dead within `patience` seconds."""
    deadline = time.monotonic() + patience
    # Stopping first keeps each parent alive, and so its children findable, until all are known.
    while stopped := freeze(trees):
        _apply(_platform.kill, stopped)
        while stopped := identity.still_alive(stopped):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
    return True
