"""Passes what jobs print on to the node's own output, but not so much that it fills a disk."""

import time
from typing import TextIO

_LIMIT = 1 << 20  # characters a second


class Echo:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self._second = 0
        self._left = _LIMIT

    def write(self, text: str, *, is_limited: bool = True) -> None:
        if is_limited:
            second = int(time.monotonic())
            if second != self._second:
                self._second = second
                self._left = _LIMIT
            self._left -= len(text)
            if self._left < 0:
                return
        try:  # noqa: SIM105  (`suppress` would double the cost of a print)
            self.stream.write(text)
        except OSError:  # A node whose log is gone still runs its jobs.
            pass
