"""One-way byte streams that a poller can watch: a worker's reports and a command's output."""

import sys

if sys.platform == "win32":
    from fusee.system.windows import pipes as _side
else:
    from fusee.system.posix import pipes as _side

PipeReader = _side.PipeReader
PipeWriter = _side.PipeWriter
pipe = _side.pipe
wait_for = _side.wait_for
