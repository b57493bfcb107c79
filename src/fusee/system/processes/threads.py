"""Starts background threads that take no signal from the main thread, and interrupts threads."""

import signal
import sys
import threading
from collections.abc import Callable


def raise_in(thread: int, error: type[BaseException]) -> None:
    """The thread gets it at its next line of Python, so not before a blocking call has returned."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))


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
