"""Keeps the keeper from lying stopped: by a debugger, a stray SIGSTOP, or job control."""

import contextlib
import os
import signal
import sys


def rouse(pid: int) -> None:
    """For a child that has not been waited for, so that its PID is still its own."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGCONT)


def rouse_at_parent_death() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(1, int(signal.SIGCONT), 0, 0, 0)  # PR_SET_PDEATHSIG
