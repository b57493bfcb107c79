"""A daemon has a hidden console, which its children share: with none, each would open a window."""

import msvcrt
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from fusee.system.windows import kernel

assert sys.platform == "win32"

_STANDARD_INPUT = -10  # output and errors follow, downwards
_set_standard = kernel.function("SetStdHandle")


def start(argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    try:  # ssh and CI runners end their Job Object's processes when they close
        free = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
        return subprocess.Popen(argv, creationflags=free, **options)
    except PermissionError:
        return subprocess.Popen(argv, creationflags=flags, **options)


def let_go(process: "subprocess.Popen[bytes]") -> None:
    process.returncode = 0  # it is the daemon itself, so nobody waits for it


def point(fd: int, target: int) -> None:
    os.dup2(target, fd)
    _set_standard(_STANDARD_INPUT - fd, msvcrt.get_osfhandle(fd))
