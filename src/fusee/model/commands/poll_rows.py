"""Reads what a poll prints: one JSON object a line, each the arguments of a job."""

import codecs
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from fusee.errors import ArgumentError
from fusee.model import limits
from fusee.model.calls import payload
from fusee.model.commands.replies import excerpt
from fusee.model.jobs.outcome import PollRow


class PollRows:
    def __init__(self, key_names: Sequence[str], on_output: Callable[[bytes], None]) -> None:
        """Lines that are not JSON, such as PHP's warnings, go to `on_output`."""
        self.rows: list[PollRow] = []
        self.fault: str | None = None  # what is wrong with the first row that was refused
        self._key_names = key_names
        self._on_output = on_output
        self._line = bytearray()
        self._size = 0
        self._is_full = False

    def feed(self, data: bytes) -> None:
        *ended, rest = data.split(b"\n")
        for part in ended:
            self._extend(part)
            self.end_line()
        self._extend(rest)

    def _extend(self, part: bytes) -> None:
        """One byte past the limit is enough to tell that a line is too long."""
        self._line += part[: limits.REPLY + 1 - len(self._line)]

    def end_line(self) -> None:
        is_cut = len(self._line) > limits.REPLY
        line = bytes(self._line).removeprefix(codecs.BOM_UTF8).strip()
        self._line.clear()
        if self._is_full:
            return
        try:
            if is_cut:  # What is left is no JSON, and would pass for a warning.
                raise ArgumentError(
                    f"A line of the poll is longer than {limits.REPLY:,} bytes. Print one JSON "
                    f"object a line, of {limits.PAYLOAD:,} bytes at most."
                )
            if line:
                self._take(line)
        except ArgumentError as error:
            self.fault = self.fault or f"{error} The line is: {excerpt(line)}"

    def _take(self, line: bytes) -> None:
        if line.startswith(b"{"):
            payload.check_size(line, "A row of the poll")
        try:
            row = msgspec.json.decode(line)
        except payload.BAD_JSON as error:
            if line.startswith(b"{"):
                raise ArgumentError(f"A row of the poll is not valid JSON: {error}.") from None
            self._on_output(line + b"\n")
            return
        if not isinstance(row, dict):
            raise ArgumentError("A poll must print one JSON object a line.")
        self._size += len(line)
        if len(self.rows) < limits.FURTHER_JOBS and self._size <= limits.FURTHER_SIZE:
            self.rows.append(PollRow(line.decode(), self._key_of(row)))
        else:
            self._is_full = True
            note = f"fusee: took the first {len(self.rows):,} rows; a later poll takes the rest.\n"
            self._on_output(note.encode())

    def _key_of(self, row: dict[str, Any]) -> str:
        if not self._key_names:
            return _as_text(row)
        for name in self._key_names:
            if row.get(name) is None:
                raise ArgumentError(f"A row of the poll has no {name!r}, which is its poll_key.")
        values = [_as_text(row[name]) for name in self._key_names]
        return values[0] if len(values) == 1 else _as_text(values)


def _as_text(value: object) -> str:
    """7 and "7" are one key, since database drivers disagree on which of them a number is."""
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
