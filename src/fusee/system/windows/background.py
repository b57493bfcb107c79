"""A daemon has a hidden console, which its children share: with none, each would open a window."""

import msvcrt
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from fusee.system.windows import kernel

assert sys.platform == "win32"

_STD_INPUT_HANDLE = -10  # Standard output is -11, and standard error is -12.
_set_standard = kernel.function("SetStdHandle")


def start(argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    # ssh and CI runners end all processes in their Job Object when they close, so we leave it.
    breakaway = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
    try:
        return subprocess.Popen(argv, creationflags=breakaway, **options)
    except PermissionError:  # The Job Object lets nobody leave.
        return subprocess.Popen(argv, creationflags=flags, **options)


def leave_running(process: "subprocess.Popen[bytes]") -> None:
    process.returncode = 0  # This is the daemon itself, so `subprocess` must not wait for it.


def redirect(fd: int, target: int) -> None:
    os.dup2(target, fd)
    _set_standard(_STD_INPUT_HANDLE - fd, msvcrt.get_osfhandle(fd))
