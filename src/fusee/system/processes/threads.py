"""Starts background threads that take no signal away from the main thread."""

import signal
import sys
import threading
from collections.abc import Callable


def start_without_signals(target: Callable[[], None], name: str) -> None:
    thread = threading.Thread(target=target, name=name, daemon=True)
    if sys.platform == "win32":
        thread.start()
    else:
        # A new thread inherits the signal mask of the thread that starts it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            thread.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
