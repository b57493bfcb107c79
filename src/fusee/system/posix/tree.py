"""A tree's members are known by their sessions, and controlled by signals."""

import os
import signal
import sys
from collections.abc import Mapping

from fusee.system.common.process import Process
from fusee.system.posix import processes

assert sys.platform != "win32"


def table() -> dict[int, Process]:
    return {pid: found for pid in processes.all_pids() if (found := processes.find(pid))}


def job_object_members(root: int, table: Mapping[int, Process]) -> list[Process]:
    """Only Windows has Job Objects."""
    return []


def suspend(process: Process) -> None:
    os.kill(process.pid, signal.SIGSTOP)


def resume(process: Process) -> None:
    os.kill(process.pid, signal.SIGCONT)


def ask_to_end(process: Process) -> None:
    os.kill(process.pid, signal.SIGTERM)


def kill(process: Process) -> None:
    os.kill(process.pid, signal.SIGKILL)
