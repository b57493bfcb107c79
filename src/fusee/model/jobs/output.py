"""Keeps the start and the end of a job's output, in flat memory."""

from fusee.model import limits

_HALF = limits.OUTPUT // 2


class Output:
    __slots__ = ("head", "size", "tail")

    def __init__(self) -> None:
        self.head = b""
        self.tail = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = _HALF - len(self.head)
        self.head += data[:room]
        self.tail += data[room:][-_HALF:]
        del self.tail[:-_HALF]

    def kept(self) -> bytes:
        dropped = self.size - len(self.head) - len(self.tail)
        gap = f"\n[... {dropped:,} bytes left out ...]\n".encode() if dropped else b""
        return self.head + gap + self.tail
