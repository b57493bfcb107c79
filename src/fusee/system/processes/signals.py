"""Sends and receives signals, by name. Windows has none between processes, and uses events."""

import contextlib
import os
import signal
import sys

if sys.platform == "win32":
    from fusee.system.windows import signals as _platform
else:
    from fusee.system.posix import signals as _platform

_PR_SET_PDEATHSIG = 1

send = _platform.send
listen = _platform.listen


def resume_child(pid: int) -> None:
    """Continues a child that a debugger, job control or a stray SIGSTOP may have stopped.

    The caller must not have waited for the child yet, so that the PID is still that child's.
    """
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGCONT)


def resume_when_parent_dies() -> None:
    """Asks Linux to continue this process when its parent dies, so that it can clean up."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGCONT), 0, 0, 0)
