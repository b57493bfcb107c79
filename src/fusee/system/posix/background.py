"""A daemon is a grandchild, in a session of its own."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_LAUNCHER = "import os, subprocess, sys; daemon = subprocess.Popen(sys.argv[1:]); os._exit(0)"


def start(argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Starts a new program. A fork is unsafe, as the caller may have threads and connections.

    A launcher in between exits at once. So the daemon leads no session that could gain a terminal,
    and leaves no zombie in a caller that lives on.
    """
    launcher = [sys.executable, "-I", "-S", "-c", _LAUNCHER]
    return subprocess.Popen([*launcher, *argv], start_new_session=True, **options)


def leave_running(process: "subprocess.Popen[bytes]") -> None:
    process.wait()  # This is the launcher, and not the daemon.


def redirect(fd: int, target: int) -> None:
    """Makes a standard stream lead where `target` does, for this process and its children."""
    os.dup2(target, fd)
