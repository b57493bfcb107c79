"""Typed messages, and open handles, between two of a node's processes."""

import contextlib
import os
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
_encode = msgspec.msgpack.Encoder().encode


def channel_pair() -> tuple[socket.socket, int]:
    """Our end, and the handle to pass to the other process."""
    ours, theirs = socket.socketpair()
    return ours, theirs.detach()


def open_handle(handle: int) -> socket.socket:
    os.set_inheritable(handle, False)
    return socket.socket(fileno=handle)


def close_handles(handles: Sequence[int]) -> None:
    for handle in handles:
        os.close(handle)


class Channel(Generic[T]):
    """On a non-blocking socket `send` never waits: what does not fit stays for `flush`."""

    def __init__(self, sock: socket.socket, incoming: Any, blocking: bool = False) -> None:
        sock.setblocking(blocking)
        self.socket = sock
        self.unsent: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._decode = msgspec.msgpack.Decoder(incoming).decode
        self._received = bytearray()
        self._handles: deque[int] = deque()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: object, handles: Sequence[int] = ()) -> None:
        """The handles pass to the other process, and are closed here."""
        data = _encode(message)
        self.unsent.append((memoryview(len(data).to_bytes(4) + data), handles))
        self.flush()

    def flush(self) -> None:
        while self.unsent:
            data, handles = self.unsent[0]
            try:
                if handles:
                    sent = socket.send_fds(self.socket, [data], handles)
                else:
                    sent = self.socket.send(data)
            except BlockingIOError:
                return
            except OSError:  # the other side is gone, which `receive` will tell
                sent = len(data)
            close_handles(handles)
            if sent < len(data):
                self.unsent[0] = (data[sent:], ())
            else:
                self.unsent.popleft()

    def receive(self) -> list[T]:
        """The messages that one read completes. Raises EOFError once the other side is gone."""
        try:
            data, handles, _, _ = socket.recv_fds(self.socket, 1 << 18, 16)
        except BlockingIOError:
            return []
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        for handle in handles:
            os.set_inheritable(handle, False)
        self._handles += handles
        buffer, messages = self._received, []
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            messages.append(self._decode(buffer[4:end]))
            del buffer[:end]
        return messages

    def take_handles(self, count: int) -> list[int]:
        """Fewer come if this process had no descriptors left."""
        return [self._handles.popleft() for _ in range(min(count, len(self._handles)))]

    def close(self) -> None:
        while self.unsent:
            close_handles(self.unsent.pop()[1])
        with contextlib.suppress(OSError):
            self.socket.close()
