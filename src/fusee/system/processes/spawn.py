"""Starts children so that all they start can be found, and collects their exits."""

import sys

if sys.platform == "win32":
    from fusee.system.windows import spawn as _side
else:
    from fusee.system.posix import spawn as _side

CAN_FORK = _side.CAN_FORK
room_for_children = _side.room_for_children
after_fork = _side.after_fork
adopt_orphans = _side.adopt_orphans

Lifeline = _side.Lifeline
start_python = _side.start_python
start_command = _side.start_command
account = _side.account

# In a Python child.
inherited_handles = _side.inherited_handles
hold_lifeline = _side.hold_lifeline

hand_to_reaper = _side.hand_to_reaper
reap = _side.reap
describe_exit = _side.describe_exit
was_killed = _side.was_killed
