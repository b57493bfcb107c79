"""Carries a command's heartbeats to its keeper, as datagrams on the loopback interface.

An inherited descriptor would not survive most programs' way of starting `fusee heartbeat`, and a
command should not need the database's URL. Each run gets a random token, which it sends back to say
whose heartbeat it is.
"""

import contextlib
import os
import socket
from typing import NamedTuple

from fusee.model import limits
from fusee.model.text.cleaning import storable

VARIABLE = "FUSEE_HEARTBEAT"  # Its value is PORT:TOKEN.
_LARGEST_PORT = 65535
_LARGEST_DATAGRAM = 1 << 16
_READ_AT_ONCE = 1000  # A flood of heartbeats must not keep the keeper from its deadlines.


class Heartbeat(NamedTuple):
    token: str
    note: str | None
    done: float | None
    total: float | None


def send(note: str | None = None, done: float | None = None, total: float | None = None) -> bool:
    """Returns False outside a command that Fusee runs."""
    import json  # The keeper imports this module too, and has no use for json.

    port, _, token = os.environ.get(VARIABLE, "").partition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= _LARGEST_PORT):
        return False
    text = None if note is None else storable(note, limits.NOTE)
    data = json.dumps(Heartbeat(token, text, done, total), ensure_ascii=False).encode()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.sendto(data, ("127.0.0.1", int(port)))
    return True


class Receiver:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._port = 0
        with contextlib.suppress(OSError):  # A sandbox may have no loopback interface.
            self._socket.bind(("127.0.0.1", 0))
            _, self._port = self._socket.getsockname()

    def fileno(self) -> int:
        return self._socket.fileno()

    def variable(self, token: str) -> dict[str, str]:
        """What a command needs in its environment in order to send heartbeats."""
        return {VARIABLE: f"{self._port}:{token}"} if self._port else {}

    def receive(self) -> list[Heartbeat]:
        import msgspec  # `fusee heartbeat` imports this module too, and must start quickly.

        heartbeats = []
        with contextlib.suppress(OSError):  # The socket raises once it is empty.
            for _ in range(_READ_AT_ONCE):
                data = self._socket.recv(_LARGEST_DATAGRAM)
                with contextlib.suppress(msgspec.MsgspecError, UnicodeError):
                    heartbeats.append(msgspec.json.decode(data, type=Heartbeat))
        return heartbeats
