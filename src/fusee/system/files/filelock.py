"""The kernel's file locks, which are freed when their holder dies.

A lock belongs to the open file: a second `open` in the same process conflicts with the first,
while a copy made by `fork` or `dup` shares the lock, and unlocking any copy frees it for all.
"""

import sys

if sys.platform == "win32":
    from fusee.system.windows import filelock as _platform
else:
    from fusee.system.posix import filelock as _platform

try_lock = _platform.try_lock
wait_lock = _platform.wait_lock
unlock = _platform.unlock
