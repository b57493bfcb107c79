"""Runs a command as if nothing stood between it and the caller: same streams, same signals."""

import os
import sys
from typing import NoReturn

if sys.platform == "win32":
    from fusee.system.windows import foreground as _platform
else:
    from fusee.system.posix import foreground as _platform

Foreground = _platform.Foreground
shell_command = _platform.shell_command


def fill_standard_streams() -> None:
    """Opens the null device on a closed stream, where a lock file would otherwise land."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def leave(status: int) -> NoReturn:
    """Exits at once: Python's orderly shutdown would add a tenth to a short run."""
    if status >= 2**31:  # Exit codes are unsigned on Windows, and `_exit` takes a signed number.
        status -= 2**32
    os._exit(status)
