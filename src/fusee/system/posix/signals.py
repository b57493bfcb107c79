"""The kernel's own signals."""

import os
import signal
import sys
from collections.abc import Callable

from fusee.system.common.process import Process

assert sys.platform != "win32"


def send(process: Process, name: str) -> None:
    """Sends SIGTERM, SIGHUP or SIGUSR2. Raises ProcessLookupError or PermissionError."""
    os.kill(process.pid, getattr(signal, name))


def listen(
    name: str, handler: Callable[[], object], wake: Callable[[], None]
) -> Callable[[], object]:
    """Returns the call that undoes it. `wake` is for a system that has no wake-up of its own."""
    number = getattr(signal, name, None)
    if number is None:
        return lambda: None
    before = signal.signal(number, lambda *_: handler())
    # Whoever started this process may have blocked the signal, and that is inherited.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    return lambda: signal.signal(number, before or signal.SIG_DFL)
