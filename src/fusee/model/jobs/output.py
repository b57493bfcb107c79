"""Keeps the start and the end of a job's output, in flat memory.

An offset counts all the bytes that an attempt has printed, those that were left out too.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fusee.errors import UsageError
from fusee.model import limits

HALF = limits.OUTPUT // 2
_GAP = re.compile(rb"\n\[\.\.\. ([0-9,]+) bytes left out \.\.\.\]\n")


class Chunk(NamedTuple):
    """A stretch of output. It lies wholly in the first `HALF` bytes, or wholly after them."""

    end: int  # This is the offset after its last byte.
    data: bytes

    @property
    def start(self) -> int:
        return self.end - len(self.data)


class Excerpt(NamedTuple):
    data: bytes  # Where bytes were left out, a line says how many.
    offset: int  # The next read goes on from here.


class Output:
    __slots__ = ("_head_size", "head", "size", "tail")

    def __init__(self, *, for_mail: bool = False) -> None:
        self._head_size = limits.MAILED_OUTPUT - HALF if for_mail else HALF
        self.head = bytearray()
        self.tail = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._head_size - len(self.head)
        self.head += data[:room]
        if len(data) > room:
            self.tail += data[room:][-HALF:]
            del self.tail[:-HALF]

    def extend(self, chunks: Iterable[Chunk]) -> None:
        """Follows another `Output`, from what its `since` gave."""
        for chunk in chunks:
            self.size = chunk.start  # After a gap the chunk is a whole tail, and replaces ours.
            self.add(chunk.data)

    def since(self, offset: int) -> list[Chunk]:
        new_in_tail = min(self.size - offset, len(self.tail))
        tail = bytes(self.tail[len(self.tail) - new_in_tail :])
        chunks = Chunk(len(self.head), bytes(self.head[offset:])), Chunk(self.size, tail)
        return [chunk for chunk in chunks if chunk.data]

    def kept(self) -> bytes:
        return excerpt(self.since(0), 0).data if self.tail else bytes(self.head)


def packed(output: bytes) -> bytes:
    import zlib

    return zlib.compress(output, level=1)


def unpacked(data: bytes) -> str:
    """Anyone who can insert a job may have made the data, so it is not trusted to be small."""
    import zlib

    try:
        return (
            zlib.decompressobj().decompress(data, 2 * limits.MAILED_OUTPUT).decode(errors="replace")
        )
    except zlib.error as error:
        raise UsageError(f"The output cannot be unpacked: {error}.") from None


def chunks_of(kept: bytes) -> list[Chunk]:
    """Undoes `Output.kept`."""
    gap = _GAP.match(kept, HALF) if len(kept) > limits.OUTPUT else None
    if gap is None:
        return [Chunk(len(kept), kept)]
    tail = kept[gap.end() :]
    size = HALF + int(gap[1].replace(b",", b"")) + len(tail)
    return [Chunk(HALF, kept[:HALF]), Chunk(size, tail)]


def excerpt(chunks: Iterable[Chunk], offset: int) -> Excerpt:
    """What the chunks have from `offset` on."""
    parts = []
    for chunk in chunks:
        if chunk.start > offset:
            parts.append(f"\n[... {chunk.start - offset:,} bytes left out ...]\n".encode())
        parts.append(chunk.data[max(0, offset - chunk.start) :])
        offset = max(offset, chunk.end)
    return Excerpt(b"".join(parts), offset)
