"""Sockets in an asyncio loop. The loop that can run subprocesses here has no `add_reader`."""

import contextlib
import select
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from fusee.system.windows import events

assert sys.platform == "win32"


def watch_in_loop(
    loop: Any, sock: socket.socket, on_readable: Callable[[], None]
) -> Callable[[], object]:
    """Waits for the socket in a thread instead. Returns the call that stops it."""
    wakeup = events.WakeupSocket()
    was_read = threading.Semaphore(0)
    watching = True

    def watch() -> None:
        with contextlib.closing(wakeup):
            while select.select([sock.fileno(), wakeup.fileno()], [], []) and watching:
                loop.call_soon_threadsafe(read)
                was_read.acquire()

    def read() -> None:
        try:
            if watching:
                on_readable()
        finally:
            was_read.release()

    def stop() -> None:
        nonlocal watching
        watching = False
        wakeup.wake()
        was_read.release()

    threading.Thread(target=watch, daemon=True).start()
    return stop
