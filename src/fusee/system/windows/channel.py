"""A channel is a loopback connection. A message names its handles, and the receiver takes them."""

import contextlib
import ctypes
import os
import socket
import sys
from collections.abc import Sequence
from typing import Any

from fusee.system.common.framing import FramedSocket, T
from fusee.system.windows import kernel

assert sys.platform == "win32"

_PROCESS_DUP_HANDLE = 0x40
_PROTOCOL_INFO_SIZE = 628
_share = kernel.function("WSADuplicateSocketW", "ws2_32")


def channel_pair() -> tuple[socket.socket, int]:
    ours, theirs = socket.socketpair()
    with theirs:
        for end in ours, theirs:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return ours, kernel.duplicate(theirs.fileno())


def open_handle(handle: int) -> socket.socket:
    """Winsock is sure to know only the sockets that it has made, so it makes a copy."""
    info = ctypes.create_string_buffer(_PROTOCOL_INFO_SIZE)
    with kernel.closing(handle):
        if _share(handle, os.getpid(), info):
            raise ctypes.WinError(ctypes.get_last_error())
        sock = socket.fromshare(info.raw)
    sock.set_inheritable(False)
    return sock


def close_handles(handles: Sequence[int]) -> None:
    for handle in handles:
        kernel.close(handle)


class Channel(FramedSocket[T]):
    def __init__(self, sock: socket.socket, incoming: Any, *, blocking: bool = False) -> None:
        # Each message travels with its sender's PID and the handles to fetch from that process.
        super().__init__(sock, tuple[int, list[int], incoming], blocking=blocking)

    def send(self, message: object, handles: Sequence[int] = ()) -> None:
        super().send((os.getpid(), handles, message))

    def receive(self) -> list[T]:
        arrived: list[Any] = super().receive()
        for sender, handles, _ in arrived:
            if handles:
                self._fetch(sender, handles)
        return [message for _, _, message in arrived]

    def peek(self) -> tuple[T, int] | None:
        found: Any = super().peek()
        if found is None:
            return None
        (_, handles, message), size = found
        return None if handles else (message, size)

    def _fetch(self, sender: int, handles: list[int]) -> None:
        with (
            contextlib.suppress(OSError),  # If the sender is gone, the next read reports it.
            kernel.closing(kernel.open_process(sender, _PROCESS_DUP_HANDLE)) as owner,
        ):
            self._handles += [kernel.duplicate(handle, owner, move=True) for handle in handles]
