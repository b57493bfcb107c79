"""The process table of macOS and the BSDs."""

import os
import sys

import psutil

from fusee.system import noprocfs
from fusee.system.process import Process

assert sys.platform != "win32"

all_pids, variable = noprocfs.all_pids, noprocfs.variable
process_clock, pid_space = noprocfs.process_clock, noprocfs.pid_space


def find(pid: int) -> Process | None:
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return Process(pid, process.ppid(), os.getsid(pid), process.create_time())
    except (psutil.Error, OSError):
        return None
