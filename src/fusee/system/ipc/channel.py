"""Typed messages, and open handles, between two of a node's processes."""

import sys

if sys.platform == "win32":
    from fusee.system.windows import channel as _side
else:
    from fusee.system.posix import channel as _side

Channel = _side.Channel
channel_pair = _side.channel_pair
open_handle = _side.open_handle
close_handles = _side.close_handles
