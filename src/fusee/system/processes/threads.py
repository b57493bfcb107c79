"""Starts background threads that take no signal away from the main thread."""

import signal
import sys
import threading
from collections.abc import Callable


def start_quiet(target: Callable[[], None], name: str) -> None:
    thread = threading.Thread(target=target, name=name, daemon=True)
    if sys.platform == "win32":
        thread.start()
    else:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            thread.start()  # it inherits the mask
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
