"""Reads a file of jobs, or standard input, within a size limit."""

import os
import sys

from fusee.errors import UsageError
from fusee.model.text import paths
from fusee.model.text.cleaning import printable

STANDARD_INPUT = "-"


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


def why_too_large(data: bytes, most_bytes: int, most_lines: int) -> str | None:
    if len(data) > most_bytes:
        return f"The file is larger than the limit of {most_bytes >> 20} MiB."
    if data.removesuffix(b"\n").count(b"\n") >= most_lines:
        return f"The file has more than the limit of {most_lines:,} lines."
    return None
