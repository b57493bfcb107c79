"""The process table, from /proc on Linux and from psutil elsewhere."""

import sys

assert sys.platform != "win32"

if sys.platform == "linux":
    from fusee.system.posix import procfs as _table
else:
    from fusee.system.posix import bsd as _table

find = _table.find
all_pids = _table.all_pids
variable = _table.variable
process_clock = _table.process_clock
pid_space = _table.pid_space
