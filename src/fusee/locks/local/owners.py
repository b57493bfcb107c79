"""Finds the holder of a lock: the record suggests, and the kernel confirms."""

import os

from fusee.locks.local.holder import Holder
from fusee.locks.local.record import Record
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
        return record.holder()  # another user's process
    # flock(1) or PHP; else a command whose wrapper was killed; else another user's flock(1).
    found = [process for process in takers if lockowners.holds(process.pid, path, file)]
    found = found or _oldest_first(lockowners.holders(path, file)) or takers
    if not found:
        return None
    pid, since = found[0].pid, lockowners.wall_time(found[0].started)
    return Holder.at(pid, lockowners.host_name(), since, lockowners.command_line(pid))


def confirmed(path: str, record: Record | None) -> list[Process]:
    """The processes that hold the lock beyond doubt, and so may be signalled."""
    try:
        file = os.stat(path)
    except OSError:
        return []
    suspects = lockowners.holders(path, file)
    if record and record.is_alive():
        suspects.append(record.pid)
    # Asked again once the start time is known, so that both answers are about one process.
    return [p for p in _oldest_first(suspects) if lockowners.holds(p.pid, path, file)]


def marker(pid: int, started: float) -> tuple[str, str]:
    """The environment variable by which a wrapper's descendants are known, orphans too."""
    return f"FUSEE_LOCK_{pid}", repr(started)


def _oldest_first(pids: list[int]) -> list[Process]:
    found = filter(None, map(identity.find, set(pids)))
    return sorted(found, key=lambda process: (process.started, process.pid))
