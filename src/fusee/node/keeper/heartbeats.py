"""Carries a command's heartbeats to its keeper, as datagrams on the loopback interface.

An inherited descriptor would not survive most programs' way of starting `fusee heartbeat`, and the
database's URL is no business of a command's. A random word for each run says whose beat it is.
"""

import contextlib
import os
import socket

from fusee.model import limits
from fusee.model.text import storable

VARIABLE = "FUSEE_HEARTBEAT"
_Beat = tuple[str, str | None, float | None, float | None]  # word, note, done, total


def send(note: str | None = None, done: float | None = None, total: float | None = None) -> bool:
    """False outside a command that Fusee runs."""
    import json  # not in the keeper, which imports this module

    port, _, word = os.environ.get(VARIABLE, "").partition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16):
        return False
    text = None if note is None else storable(note, limits.NOTE)
    data = json.dumps([word, text, done, total], ensure_ascii=False).encode()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.sendto(data, ("127.0.0.1", int(port)))
    return True


class Receiver:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._port = 0
        with contextlib.suppress(OSError):  # a sandbox without a loopback interface
            self._socket.bind(("127.0.0.1", 0))
            self._port = self._socket.getsockname()[1]

    def fileno(self) -> int:
        return self._socket.fileno()

    def variable(self, word: str) -> dict[str, str]:
        return {VARIABLE: f"{self._port}:{word}"} if self._port else {}

    def receive(self) -> list[_Beat]:
        import msgspec

        beats = []
        with contextlib.suppress(OSError):
            for _ in range(1000):
                data = self._socket.recv(1 << 16)
                with contextlib.suppress(msgspec.MsgspecError, UnicodeError):
                    beats.append(msgspec.json.decode(data, type=_Beat))
        return beats
