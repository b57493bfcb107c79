"""One-way byte streams: a worker's reports, and a command's input and output."""

import sys

if sys.platform == "win32":
    from fusee.system.windows import pipes as _platform
else:
    from fusee.system.posix import pipes as _platform

InputPipe = _platform.InputPipe
PipeReader = _platform.PipeReader
PipeWriter = _platform.PipeWriter
pipe = _platform.pipe
descriptor_of = _platform.descriptor_of
peeker = _platform.peeker
wait_for = _platform.wait_for
