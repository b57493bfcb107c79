"""Puts an exception in words."""

import os
import traceback
from types import TracebackType
from typing import Any

from fusee.model import limits
from fusee.model.text import storable

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_KEPT = 64


class _Stack(list[str]):
    """Stands in for a StackSummary that is formatted already."""

    def format(self, **options: object) -> list[str]:
        return self


# Python parses each frame's source to underline it, and in an outage all jobs fail at one place.
_stacks: dict[tuple[object, ...], _Stack] = {}


def describe(error: BaseException) -> str:
    """One line that says what it is, and then the traceback without Fusee's own frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    told = traceback.TracebackException(type(error), error, frames, limit=0, compact=True)
    parts: list[tuple[Any, Any]] = [(told, error)]
    for part, raised in parts:
        part.stack = _stack(frames if part is told else raised.__traceback__)
        chained = (part.__cause__, raised.__cause__), (part.__context__, raised.__context__)
        parts += [pair for pair in chained if pair[0]]
        if part.exceptions:
            parts += zip(part.exceptions, raised.exceptions, strict=True)
    line = f"{type(error).__name__}: {told}".partition("\n")[0].removesuffix(": ")
    trace = storable("".join(told.format()), limits.ERROR - 2 * limits.NOTE)
    return f"{storable(line, limits.NOTE)}\n{trace}"


def _stack(frames: TracebackType | None) -> _Stack:
    places, step = [], frames
    while step:
        code = step.tb_frame.f_code
        places.append((code.co_filename, code.co_name, step.tb_lineno, step.tb_lasti))
        step = step.tb_next
    if (found := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) >= _KEPT:
            _stacks.clear()
        found = _stacks[key] = _Stack(traceback.format_tb(frames))
    return found
