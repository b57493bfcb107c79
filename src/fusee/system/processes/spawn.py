"""Starts children so that all they start can be found, and collects their exit codes.

Each child can be given a lifeline. That is a handle which its parent keeps open, and whose closing
makes the kernel kill the child. So children die with their parent even if it gets SIGKILL.
"""

import sys

if sys.platform == "win32":
    from fusee.system.windows import spawn as _platform
else:
    from fusee.system.posix import spawn as _platform

CAN_FORK = _platform.CAN_FORK
room_for_children = _platform.room_for_children
after_fork = _platform.after_fork
adopt_orphans = _platform.adopt_orphans

Lifeline = _platform.Lifeline
start_python = _platform.start_python
start_command = _platform.start_command
account = _platform.account

# A Python child calls these two when it starts.
inherited_handles = _platform.inherited_handles
hold_lifeline = _platform.hold_lifeline

hand_to_reaper = _platform.hand_to_reaper
reap = _platform.reap
has_children = _platform.has_children
usage_of_ended_children = _platform.usage_of_ended_children
describe_exit = _platform.describe_exit
was_killed = _platform.was_killed
