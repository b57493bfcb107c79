"""Reads env files. No message here quotes a file, since any part of it may be a secret."""

import io
import os
import re
import stat
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from fusee.errors import UsageError
from fusee.model import limits
from fusee.model.environment import references, secrets

_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_TOO_LARGE = f"larger than the limit of {limits.ENV_FILE >> 10} KiB."
_CURLY_QUOTES = ("\u2018", "\u201c", "\u201e")


class _Assignment(NamedTuple):
    line: int
    name: str
    value: str
    is_literal: bool  # It is in single quotes, where `${NAME}` stands for itself.


class _BadLine(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def read(paths: Iterable[str], outer: Mapping[str, str] = os.environ) -> dict[str, str]:
    """A later value replaces an earlier one. `outer` has what else a `${NAME}` may refer to."""
    variables: dict[str, str] = {}
    known = ChainMap(variables, dict(outer))
    for path in paths:
        try:
            assignments = _parse(_contents(path))
        except _BadLine as error:
            raise UsageError(f"The env file {path}, {error}") from None
        filled_in = 0
        for line, name, value, is_literal in assignments:
            if references.has_any(value) and not is_literal:
                place = f"The env file {path}, line {line}"
                # It is counted first, since a few lines that repeat each other can make gigabytes.
                filled_in += sum(len(known.get(used, "")) for used in references.names_in(value))
                if filled_in > limits.ENV_FILE:
                    raise UsageError(f"{place}: the text that variables fill in is {_TOO_LARGE}")
                try:
                    value = references.expand(value, known, f"{place},")
                except UsageError as error:
                    advice = "For the text as it stands, use 'single quotes'."
                    raise UsageError(f"{error} {advice}") from None
            variables[name] = value
    return variables


def for_jobs(variables: Mapping[str, str]) -> dict[str, str]:
    """A job never gets the dashboard's tokens."""
    return {name: text for name, text in variables.items() if not name.startswith("FUSEE_WEB_")}


def apply(variables: Mapping[str, str]) -> None:
    """Gives the variables to this process, whose jobs then keep the secrets out of their output."""
    os.environ.update(variables)
    secrets.remember(secrets.among(variables))


def apply_own(variables: Mapping[str, str]) -> None:
    """Fusee's own variables, such as FUSEE_DB, count wherever they are set."""
    os.environ.update({name: text for name, text in variables.items() if name.startswith("FUSEE_")})


def _contents(path: str) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # A pipe could hold up the node for ever.
            raise OSError(0, "it is no ordinary file")
        with open(path, "rb") as file:
            data = file.read(limits.ENV_FILE + 1)
    except OSError as error:
        raise UsageError(f"The env file {path} cannot be read: {error.strerror}.") from None
    if len(data) > limits.ENV_FILE:
        raise UsageError(f"The env file {path} cannot be read: the file is {_TOO_LARGE}")
    return data


@lru_cache(maxsize=256)
def _parse(data: bytes) -> list[_Assignment]:
    """`dotenv_values` would skip a bad line, and turn a variable that is not set into nothing."""
    from dotenv.parser import parse_stream

    try:
        text = data.decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeDecodeError("utf-8", data, data.index(0), 0, "a NUL")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _BadLine(line, "this is not UTF-8 text. Save the file as UTF-8.") from None
    assignments = []
    for name, value, (source, line), is_broken in parse_stream(io.StringIO(text, newline=None)):
        if name is None and not is_broken:  # It is a comment, or blank.
            continue
        line += source.removesuffix(source.lstrip()).count("\n")
        if name is None or value is None or not _NAME.fullmatch(name):
            raise _BadLine(line, "write NAME=value, and close each quote that you open.")
        written = source.partition("=")[2].lstrip()
        if written.startswith(_CURLY_QUOTES):
            raise _BadLine(line, "the value begins with a curly quote; type it again.")
        try:
            os.fsencode(value)
        except UnicodeError:
            raise _BadLine(line, "this locale cannot hold the value; set LANG=C.UTF-8.") from None
        assignments.append(_Assignment(line, name, value, is_literal=written.startswith("'")))
    return assignments
