"""Typed messages, and open handles, between two of a node's processes."""

import sys

if sys.platform == "win32":
    from fusee.system.windows import channel as _platform
else:
    from fusee.system.posix import channel as _platform

Channel = _platform.Channel
channel_pair = _platform.channel_pair
open_handle = _platform.open_handle
close_handles = _platform.close_handles
