"""Starts a process with no console, and takes over a process's own standard streams."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

if sys.platform == "win32":
    from fusee.system.windows import background as _platform
else:
    from fusee.system.posix import background as _platform

let_go = _platform.let_go


def start(argv: Sequence[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    pipe = subprocess.PIPE
    return _platform.start(argv, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)


def silence(fd: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if fd <= 2:
        _platform.point(fd, null)
    else:
        os.dup2(null, fd, inheritable=False)
    os.close(null)


class Diversion:
    """Sends all that this process and its children print into a pipe."""

    def __init__(self) -> None:
        _flush()
        self.stdout, self.stderr = os.dup(1), os.dup(2)  # where it went before
        self.reader, writer = os.pipe()
        _platform.point(1, writer)
        _platform.point(2, writer)
        os.close(writer)

    def undo(self) -> None:
        _flush()
        _platform.point(1, self.stdout)
        _platform.point(2, self.stderr)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
