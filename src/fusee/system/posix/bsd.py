"""The process table of macOS and the BSDs."""

import os
import sys

import psutil

from fusee.system.common import psutil_table
from fusee.system.common.process import Process

assert sys.platform != "win32"

all_pids = psutil_table.all_pids
variable = psutil_table.variable
process_clock = psutil_table.process_clock
pid_space = psutil_table.pid_space


def find(pid: int) -> Process | None:
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # On macOS `create_time` moves when the clock is set, and so would name another process.
        started = process._ident[1]  # type: ignore[attr-defined]
        return Process(pid, parent=process.ppid(), session=os.getsid(pid), started=started)
    except (psutil.Error, OSError):
        return None
