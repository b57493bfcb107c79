"""Asks the kernel who holds a file lock. What the file itself says can be forged."""

import os
import sys
import time
from collections.abc import Iterator

from fusee.system.processes import identity

if sys.platform == "linux":
    KNOWS_LOCKS = True

    def holds(pid: int, path: str, file: os.stat_result) -> bool:
        """Whether the process has the locked file open. False if it is not ours to inspect."""
        return any(os.path.samestat(locked, file) for locked in _locked_by(pid))

    def holders(path: str, file: os.stat_result) -> list[int]:
        """Every process that `holds` the lock, also by inheritance."""
        return [pid for pid in identity.all_pids() if holds(pid, path, file)]

    def takers(file: os.stat_result) -> list[int]:
        """The PIDs that took the lock, of any user. They may have been reused, so signal none."""
        return [lock.pid for lock in _kernel_locks() if lock.inode == file.st_ino]

    def locked_inodes() -> set[int]:
        """Every file that may be locked. In a container the table omits what a dead PID took."""
        inherited = {file.st_ino for pid in identity.all_pids() for file in _locked_by(pid)}
        return inherited | {lock.inode for lock in _kernel_locks()}

    class _KernelLock:
        """A line of /proc/locks, such as `1: FLOCK ADVISORY WRITE 4211 08:01:1837 0 EOF`."""

        def __init__(self, line: str) -> None:
            pid, device_and_inode = line.split()[4:6]
            self.pid = int(pid)
            # The device is of no use, since on btrfs and overlayfs `stat` reports another one.
            self.inode = int(device_and_inode.rpartition(":")[2])

    def _kernel_locks() -> list[_KernelLock]:
        try:
            with open("/proc/locks") as table:
                lines = table.readlines()
        except OSError:  # Some sandboxes hide this file.
            return []
        # An arrow marks a process that only waits for the lock.
        return [_KernelLock(line) for line in lines if " FLOCK " in line and "->" not in line]

    def _locked_by(pid: int) -> Iterator[os.stat_result]:
        try:
            numbers = os.listdir(f"/proc/{pid}/fd")
        except OSError:
            return
        for number in numbers:
            # fdinfo comes first: a stat of every open file could hang on a dead network mount.
            try:
                with open(f"/proc/{pid}/fdinfo/{number}", "rb", buffering=0) as info:
                    if b" FLOCK " in info.read(4096):
                        yield os.stat(f"/proc/{pid}/fd/{number}")
            except OSError:
                continue

    def command_line(pid: int) -> str:
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                return os.fsdecode(file.read(4096)).replace("\0", " ").strip()
        except OSError:
            return ""

else:
    import psutil

    KNOWS_LOCKS = False  # These kernels tell only who has a file open.

    def holds(pid: int, path: str, file: os.stat_result) -> bool:
        wanted = os.path.normcase(os.path.realpath(path))
        try:
            open_files = psutil.Process(pid).open_files()
            return any(os.path.normcase(each.path) == wanted for each in open_files)
        except (psutil.Error, OSError):
            return False

    def holders(path: str, file: os.stat_result) -> list[int]:
        return []  # A search of open files would find waiters and readers too.

    def takers(file: os.stat_result) -> list[int]:
        return []

    def locked_inodes() -> set[int]:
        return set()

    def command_line(pid: int) -> str:
        try:
            return " ".join(psutil.Process(pid).cmdline())
        except (psutil.Error, OSError):
            return ""


def host_name() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename  # This avoids `socket`, which is slow to import.


def wall_time(started: float) -> float:
    """A process's start as a Unix time."""
    return time.time() - (identity.process_clock() - started)
