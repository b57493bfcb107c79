"""Signals, by name. Windows has none between processes, so named events stand in there."""

import sys

if sys.platform == "win32":
    from fusee.system.windows import signals as _side
else:
    from fusee.system.posix import signals as _side

send = _side.send
listen = _side.listen
