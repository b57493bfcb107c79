"""What is wrong with a file of jobs, and reading such a file within its size limit."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from fusee.errors import UsageError
from fusee.model import paths
from fusee.model.text import printable

STANDARD_INPUT = "-"
_SHOWN = 20


@dataclass(frozen=True)
class Problem:
    source: str
    line: int  # 0 for the file as a whole
    cause: str

    def __str__(self) -> str:
        return printable(f"{self.source}{f', line {self.line}' if self.line else ''}: {self.cause}")


def refuse(problems: Iterable[Problem]) -> None:
    """Raises UsageError, with a line for each problem, if there are any."""
    lines = [str(problem) for problem in problems]
    if len(lines) > _SHOWN:
        lines[_SHOWN:] = [f"There are {len(lines) - _SHOWN:,} more; `fusee check` lists them."]
    if lines:
        raise UsageError("\n".join(lines))


def source_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def folder_of(path: str) -> str:
    return paths.here() if path == STANDARD_INPUT else os.path.dirname(paths.absolute(path))


def read_bytes(path: str, limit: int) -> bytes:
    """One byte more than `limit` at most, so that the caller can tell a file that is too large."""
    try:
        if path == STANDARD_INPUT:
            return sys.stdin.buffer.read(limit + 1)
        with open(path, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{printable(path)} cannot be read: {error.strerror}.") from None
