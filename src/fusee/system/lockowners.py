"""Asks the kernel who holds a file lock. What the file itself says can be forged."""

import os
import sys
import time

from fusee.system import processes

if sys.platform == "linux":

    def holds(pid: int, path: str, file: os.stat_result) -> bool:
        """Whether the process has the locked file open. False if it is not ours to inspect."""
        try:
            numbers = os.listdir(f"/proc/{pid}/fd")
        except OSError:
            return False
        return any(_is_locked(pid, number, file) for number in numbers)

    def _is_locked(pid: int, number: str, file: os.stat_result) -> bool:
        # fdinfo comes first: a stat of every open file could hang on a dead network mount.
        try:
            with open(f"/proc/{pid}/fdinfo/{number}", "rb", buffering=0) as info:
                locked = b" FLOCK " in info.read(4096)
            return locked and os.path.samestat(os.stat(f"/proc/{pid}/fd/{number}"), file)
        except OSError:
            return False

    def holders(path: str, file: os.stat_result) -> list[int]:
        """Every process that `holds` the lock, also by inheritance."""
        return [pid for pid in processes.all_pids() if holds(pid, path, file)]

    def takers(file: os.stat_result) -> list[int]:
        """The PIDs that took the lock, of any user. Not to be signalled: they may be reused."""
        # Devices are not compared: btrfs and overlayfs give stat another one than this table.
        with open("/proc/locks") as table:
            rows = [line.split() for line in table if " FLOCK " in line and "->" not in line]
        return [int(row[4]) for row in rows if row[5].endswith(f":{file.st_ino}")]

    def command_line(pid: int) -> str:
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                return os.fsdecode(file.read(4096)).replace("\0", " ").strip()
        except OSError:
            return ""

else:
    import psutil

    def holds(pid: int, path: str, file: os.stat_result) -> bool:
        # These kernels tell who has a file open, and no more.
        wanted = os.path.normcase(os.path.realpath(path))
        try:
            return any(os.path.normcase(f.path) == wanted for f in psutil.Process(pid).open_files())
        except (psutil.Error, OSError):
            return False

    def holders(path: str, file: os.stat_result) -> list[int]:
        return []  # a search would find waiters and readers too

    def takers(file: os.stat_result) -> list[int]:
        return []

    def command_line(pid: int) -> str:
        try:
            return " ".join(psutil.Process(pid).cmdline())
        except (psutil.Error, OSError):
            return ""


def host_name() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename  # socket is slow to import


def wall_time(started: float) -> float:
    """A process's start as a Unix time."""
    return time.time() - (processes.process_clock() - started)
