"""Finds the holder of a lock. The file's record names a candidate, and the kernel confirms it."""

import os

from fusee.locks.common.holder import Holder
from fusee.locks.local.files.record import Record
from fusee.system.files import lockowners
from fusee.system.processes import identity
from fusee.system.processes.identity import Process


def describe(path: str, record: Record | None) -> Holder | None:
    """The holder to show to people, or None if no live one is known."""
    try:
        file = os.stat(path)
    except OSError:
        return None
    if record and not record.is_alive():
        record = None
    if record and (not lockowners.KNOWS_LOCKS or lockowners.holds(record.pid, path, file)):
        return record.holder()
    takers = _oldest_first(lockowners.takers(file))
    if record and any(process.pid == record.pid for process in takers):
        return record.holder()  # It is another user's process, whose files we cannot inspect.
    # No record names the holder. It may be flock(1) or PHP, which took the lock itself.
    candidates = [process for process in takers if lockowners.holds(process.pid, path, file)]
    if not candidates:
        # It may be a command that inherited the lock from a wrapper that was then killed.
        candidates = _oldest_first(lockowners.holders(path, file))
    if not candidates:
        candidates = takers  # It may be another user's flock(1).
    if not candidates:
        return None
    process = candidates[0]
    return Holder.at(
        pid=process.pid,
        host=lockowners.host_name(),
        since=lockowners.wall_time(process.started),
        command=lockowners.command_line(process.pid),
    )


def confirmed(path: str, record: Record | None) -> list[Process]:
    """The processes that hold the lock beyond doubt, and so may be signalled."""
    try:
        file = os.stat(path)
    except OSError:
        return []
    pids = lockowners.holders(path, file)
    if record and record.is_alive():
        pids.append(record.pid)
    # The kernel is asked again after the start times are read. Otherwise a PID that was reused in
    # between could pair one process's lock with another's start time.
    return [process for process in _oldest_first(pids) if lockowners.holds(process.pid, path, file)]


def marker(pid: int, started: float) -> tuple[str, str]:
    """The name and value of the variable that marks a wrapper's descendants, orphans too."""
    return f"FUSEE_LOCK_{pid}", repr(started)


def _oldest_first(pids: list[int]) -> list[Process]:
    alive = [process for pid in set(pids) if (process := identity.find(pid))]
    return sorted(alive, key=lambda process: (process.started, process.pid))
