"""Splits what a command prints into its replies and its output.

A reply is the process's token, a space, and the rest of the line. The token is random, so nothing
that a command merely passes on, such as its job's arguments, can pose as a reply.
"""

import os
import re
from typing import NamedTuple

from fusee.model import limits

VARIABLE = "FUSEE_REPLY"
# Whoever could read the token in a job's output could put it into the arguments of a later job.
MASK = b"[FUSEE_REPLY]"
# With `set -x`, a shell prints the command that sends a reply before it runs that command.
_SHELL_TRACE = re.compile(rb"\+{1,8} (?:echo|printf) ")
_LINE_START = 16  # enough of a line to tell whether it is such a trace
_SPACE = ord(" ")


class ReplyLine(NamedTuple):
    text: bytes | None  # None if it is longer than `limits.REPLY`


def new_token() -> str:
    """Its first letter occurs only once in it, which `_unfinished_token` relies on."""
    return f"R{os.urandom(16).hex()}"


class Scanner:
    """It holds little memory however long a line is, and how its input is cut changes nothing."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()
        self._undecided = b""  # the end of the input, which may be the start of the token
        self._line_start = b""
        self._reply: bytearray | None = None  # one whose end has not come yet
        self._is_too_long = False

    def feed(self, data: bytes) -> list[bytes | ReplyLine]:
        pieces: list[bytes | ReplyLine] = []
        if self._undecided:
            data, self._undecided = self._undecided + data, b""
        start = 0 if self._reply is None else self._go_on_with_reply(data, 0, pieces)
        while start < len(data):
            found = data.find(self._token, start)
            after = found + len(self._token)
            if found < 0 or after == len(data):
                end = self._unfinished_token(data, start)
                self._add_output(data[start:end], pieces)
                self._undecided = data[end:]
                break
            if found > start:
                self._add_output(data[start:found], pieces)
            if data[after] != _SPACE or (self._line_start and _SHELL_TRACE.match(self._line_start)):
                self._add_output(MASK, pieces)
                start = after
            else:
                self._line_start, self._reply = b"", bytearray()
                start = self._go_on_with_reply(data, after + 1, pieces)
        return pieces

    def finish(self) -> list[bytes | ReplyLine]:
        """At the end of the input. The last reply may lack its newline."""
        if self._reply is not None:
            return self.feed(b"\n")
        rest, self._undecided = self._undecided, b""
        return [MASK if rest == self._token else rest] if rest else []

    def _unfinished_token(self, data: bytes, start: int) -> int:
        first = data.rfind(self._token[:1], max(start, len(data) - len(self._token)))
        return first if first >= 0 and self._token.startswith(data[first:]) else len(data)

    def _add_output(self, output: bytes, pieces: list[bytes | ReplyLine]) -> None:
        if output:
            pieces.append(output)
            line = output.rfind(b"\n") + 1
            before = b"" if line else self._line_start
            self._line_start = (before + output[line : line + _LINE_START])[:_LINE_START]

    def _go_on_with_reply(self, data: bytes, start: int, pieces: list[bytes | ReplyLine]) -> int:
        """Returns where the input goes on after the reply."""
        assert self._reply is not None
        end = data.find(b"\n", start)
        if not self._is_too_long:
            self._reply += data[start:] if end < 0 else data[start:end]
            if len(self._reply) > limits.REPLY:
                self._is_too_long = True
                self._reply.clear()
                pieces.append(ReplyLine(None))
        if end < 0:
            return len(data)
        if not self._is_too_long:
            pieces.append(ReplyLine(bytes(self._reply)))
        self._reply, self._is_too_long = None, False
        return end + 1
