"""Messages on a stream socket, each after its length."""

import contextlib
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
_encode = msgspec.msgpack.Encoder().encode


class Framed(Generic[T]):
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
                sent = self._write(data, handles) if handles else self.socket.send(data)
            except BlockingIOError:
                return
            except OSError:  # the other side is gone, which `receive` will tell
                sent = len(data)
            self._let_go(handles)
            if sent < len(data):
                self.unsent[0] = (data[sent:], ())
            else:
                self.unsent.popleft()

    def receive(self) -> list[T]:
        """The messages that one read completes. Raises EOFError once the other side is gone."""
        try:
            data = self._read(1 << 18)
        except BlockingIOError:
            return []
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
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
            self._let_go(self.unsent.pop()[1])
        with contextlib.suppress(OSError):
            self.socket.close()

    # For a system whose sockets carry handles beside the bytes.

    def _read(self, size: int) -> bytes:
        return self.socket.recv(size)

    def _write(self, data: memoryview, handles: Sequence[int]) -> int:
        return self.socket.send(data)

    def _let_go(self, handles: Sequence[int]) -> None:
        pass
