"""Messages on a stream socket, each preceded by its length."""

import contextlib
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

_HEADER_SIZE = 4
_READ_SIZE = 1 << 18
_PEEK_SIZE = 4096
_encode = msgspec.msgpack.Encoder().encode


class FramedSocket(Generic[T]):
    """On a non-blocking socket `send` never waits. What does not fit stays for `flush`."""

    def __init__(self, sock: socket.socket, incoming: Any, *, blocking: bool = False) -> None:
        """`incoming` is the type of the messages that this end receives."""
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
        self.unsent.append((memoryview(len(data).to_bytes(_HEADER_SIZE) + data), handles))
        self.flush()

    def flush(self) -> None:
        while self.unsent:
            data, handles = self.unsent[0]
            try:
                sent = self._write(data, handles) if handles else self.socket.send(data)
            except BlockingIOError:
                return
            except OSError:  # The other side is gone, which `receive` will report.
                sent = len(data)
            self._close_sent_handles(handles)
            if sent < len(data):
                self.unsent[0] = (data[sent:], ())
            else:
                self.unsent.popleft()

    def receive(self) -> list[T]:
        """The messages that one read completes. Raises EOFError once the other side is gone."""
        try:
            data = self._read(_READ_SIZE)
        except BlockingIOError:
            return []
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        buffer = self._received
        buffer += data
        messages = []
        while len(buffer) >= _HEADER_SIZE:
            end = _HEADER_SIZE + int.from_bytes(buffer[:_HEADER_SIZE])
            if len(buffer) < end:
                break
            messages.append(self._decode(buffer[_HEADER_SIZE:end]))
            del buffer[:end]
        return messages

    def peek(self) -> tuple[T, int] | None:
        """The next message and its size, if it is small and has come whole. `skip` consumes it.

        Unlike with `receive`, an exception from a signal handler cannot lose a part of the stream.
        """
        data = self.socket.recv(_PEEK_SIZE, socket.MSG_PEEK)
        end = _HEADER_SIZE + int.from_bytes(data[:_HEADER_SIZE])
        if self._received or len(data) < end:
            return None
        return self._decode(data[_HEADER_SIZE:end]), end

    def skip(self, size: int) -> None:
        self.socket.recv(size)

    def take_handles(self, count: int | None = None) -> list[int]:
        """The next `count` handles received, or all. Some are lost if descriptors ran out."""
        if count is None or count > len(self._handles):
            count = len(self._handles)
        return [self._handles.popleft() for _ in range(count)]

    def close(self) -> None:
        while self.unsent:
            _, handles = self.unsent.pop()
            self._close_sent_handles(handles)
        with contextlib.suppress(OSError):
            self.socket.close()

    # A system whose sockets carry handles beside the bytes overrides these three methods.

    def _read(self, size: int) -> bytes:
        return self.socket.recv(size)

    def _write(self, data: memoryview, handles: Sequence[int]) -> int:
        return self.socket.send(data)

    def _close_sent_handles(self, handles: Sequence[int]) -> None:
        pass
