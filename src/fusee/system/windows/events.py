"""Named events, which wake another process, and the socket by which they wake a poller."""

import contextlib
import socket
import sys
import threading
from collections.abc import Callable
from ctypes import c_void_p

from fusee.system.windows import kernel

assert sys.platform == "win32"

_PREFIX = "Global\\fusee-"  # A service and a terminal are in different login sessions.
_EVENT_MODIFY_STATE = 2
_create = kernel.checked("CreateEventW", returns=c_void_p)
_open = kernel.checked("OpenEventW", returns=c_void_p)
_set = kernel.function("SetEvent")


def fire(name: str) -> None:
    """Raises FileNotFoundError if nobody listens, and PermissionError if another user does."""
    with kernel.closing(_open(_EVENT_MODIFY_STATE, False, _PREFIX + name)) as event:
        _set(event)


def listen(name: str, action: Callable[[], object]) -> Callable[[], None]:
    """Calls `action` in a thread each time that the event is fired. Returns the call to stop."""
    event = _create(None, False, False, _PREFIX + name)
    listening = True

    def relay() -> None:
        while kernel.wait(event, kernel.FOREVER) == kernel.SIGNALLED and listening:
            action()

    def stop() -> None:
        nonlocal listening
        listening = False
        _set(event)
        thread.join()
        kernel.close(event)

    thread = threading.Thread(target=relay, name=f"fusee-{name}", daemon=True)
    thread.start()
    return stop


class WakeupSocket:
    """A socket that sends to itself, since on Windows `select` waits only for sockets."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.connect(self._socket.getsockname())
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.send(b".")

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._socket.recv(1)

    def close(self) -> None:
        self._socket.close()
