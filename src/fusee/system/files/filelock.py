"""The kernel's file locks, which are freed when their holder dies.

A lock belongs to the open file: a second `open` in the same process conflicts with the first,
while a copy made by `fork` or `dup` shares the lock, and unlocking any copy frees it for all.
"""

import sys

if sys.platform == "win32":
    from fusee.system.windows import filelock as _side
else:
    from fusee.system.posix import filelock as _side

try_lock = _side.try_lock
wait_lock = _side.wait_lock
unlock = _side.unlock
