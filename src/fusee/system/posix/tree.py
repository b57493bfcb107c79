"""A tree's members are known by their sessions, and moved by signals."""

import os
import signal
import sys
from collections.abc import Mapping

from fusee.system.common.process import Process
from fusee.system.processes import identity

assert sys.platform != "win32"


def table() -> dict[int, Process]:
    return {pid: found for pid in identity.all_pids() if (found := identity.find(pid))}


def also_enclosed(root: int, table: Mapping[int, Process]) -> list[Process]:
    """What the kernel keeps with this root, outside its session."""
    return []


def suspend(process: Process) -> None:
    os.kill(process.pid, signal.SIGSTOP)


def resume(process: Process) -> None:
    os.kill(process.pid, signal.SIGCONT)


def ask_to_end(process: Process) -> None:
    os.kill(process.pid, signal.SIGTERM)


def kill(process: Process) -> None:
    os.kill(process.pid, signal.SIGKILL)
