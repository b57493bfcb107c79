"""Finds and signals everything that a process started.

A process group misses `setsid` and `timeout(1)`, and descent misses orphans. So a tree is its
root's session (on Windows, its Job Object), whatever carries its marker in the environment, and
all their descendants.
"""

import contextlib
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fusee.system.processes import identity
from fusee.system.processes.identity import Process

if sys.platform == "win32":
    from fusee.system.windows import tree as _platform
else:
    from fusee.system.posix import tree as _platform

MARKER = "FUSEE_RUN"


class Tree(NamedTuple):
    pid: int = 0  # the root, or 0 if only the marker is known
    started: float = 0.0
    marker: str = ""  # the value of `variable`
    since: float = 0.0  # other sessions older than this were left on purpose by an earlier job
    variable: str = MARKER


def members(trees: Sequence[Tree]) -> list[list[Process]]:
    """The live processes of each tree, from one pass over the process table."""
    me = os.getpid()
    table = _platform.table()
    children: dict[int, list[Process]] = defaultdict(list)
    sessions: dict[int, list[Process]] = defaultdict(list)
    marked: dict[tuple[str, str | None], list[Process]] = defaultdict(list)
    names = {tree.variable for tree in trees if tree.marker}
    oldest = min((tree.started for tree in trees), default=0.0)
    for process in table.values():
        children[process.parent].append(process)
        sessions[process.session].append(process)
        if process.started >= oldest:
            for name in names:
                marked[name, identity.variable(process.pid, name)].append(process)

    def collect(tree: Tree) -> list[Process]:
        root = table.get(tree.pid)
        todo = list(marked[tree.variable, tree.marker]) if tree.marker else []
        # The kernel reuses no PID that still names a session, so only a live root can be false.
        ours = tree.pid > 1 and (root is None or root.started == tree.started)
        if ours:
            enclosed = sessions[tree.pid] + _platform.also_enclosed(tree.pid, table)
            todo += [p for p in enclosed if p.started >= tree.started]
            todo += [root] if root else []
        found: dict[int, Process] = {}
        while todo:
            process = todo.pop()
            if process.pid not in found and process.pid != me and not spared(process, tree):
                found[process.pid] = process
                # Windows goes on naming a dead parent, whose PID may now be this process's.
                todo += [p for p in children[process.pid] if p.started >= process.started]
        return list(found.values())

    def spared(process: Process, tree: Tree) -> bool:
        if not tree.since or tree.pid in (process.pid, process.session):
            return False
        return min(p.started for p in sessions[process.session]) < tree.since

    return [collect(tree) for tree in trees]


def _each(act: Callable[[Process], None], targets: Sequence[Process]) -> None:
    for process in targets:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            act(process)


def freeze(trees: Sequence[Tree]) -> list[Process]:
    """Stops the trees, again and again until no member has forked meanwhile."""
    stopped: dict[int, Process] = {}
    while fresh := [p for found in members(trees) for p in found if p.pid not in stopped]:
        _each(_platform.suspend, fresh)
        stopped.update((process.pid, process) for process in fresh)
    return list(stopped.values())


def thaw(stopped: Sequence[Process]) -> None:
    _each(_platform.resume, [p for p in stopped if identity.is_alive(p.pid, p.started)])


def kill_one(pid: int, started: float) -> None:
    if pid > 1 and (found := identity.find(pid)) and found.started == started:
        _each(_platform.kill, [found])


def ask_to_end(targets: Sequence[Process]) -> None:
    _each(_platform.ask_to_end, targets)


def kill(trees: Sequence[Tree], patience: float = 0.0) -> bool:
    """Kills the trees, and says whether all members were dead within `patience` seconds."""
    deadline = time.monotonic() + patience
    # Stopping first keeps each parent alive, and so its children findable, until all are known.
    while doomed := freeze(trees):
        _each(_platform.kill, doomed)
        while any(identity.is_alive(p.pid, p.started) for p in doomed):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
    return True
