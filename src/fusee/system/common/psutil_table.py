"""What psutil tells of processes, where there is no /proc. Start times are wall times here."""

import sys
import time

import psutil

process_clock = time.time
all_pids = psutil.pids


def variable(pid: int, name: str) -> str | None:
    try:
        return psutil.Process(pid).environ().get(name)
    except (psutil.Error, OSError):
        return None


def pid_space() -> str:
    """Start times already tell boots and machines apart, and a laptop's host name changes."""
    return sys.platform
