"""A daemon is a grandchild, in a session of its own."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_STEP = "import subprocess as s, sys, os; p = s.Popen(sys.argv[1:]); os._exit(0)"


def start(argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Never a plain fork, since the caller may have threads and connections.

    A process in between exits at once, so the daemon leads no session that could gain a
    terminal, and leaves no zombie in a caller that lives on.
    """
    step = [sys.executable, "-I", "-S", "-c", _STEP]
    return subprocess.Popen([*step, *argv], start_new_session=True, **options)


def let_go(process: "subprocess.Popen[bytes]") -> None:
    process.wait()


def point(fd: int, target: int) -> None:
    """Makes a standard stream lead where `target` does, for this process and its children."""
    os.dup2(target, fd)
