"""Describes an exception, as a job's error text."""

import os
import traceback
from types import TracebackType
from typing import Any

from fusee.errors import ArgumentError
from fusee.model import limits
from fusee.model.calls.signature import UnknownArgument
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.text.cleaning import storable

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_CACHE_SIZE = 64


class _FormattedStack(list[str]):
    """Stands in for a StackSummary that is formatted already."""

    def format(self, **options: object) -> list[str]:
        return self


# Formatting a stack is slow, since Python parses each frame's source to underline it. In an outage
# all jobs fail at the same place, so the text is cached by the positions of the frames.
_cache: dict[tuple[object, ...], _FormattedStack] = {}


def unfit(error: ArgumentError) -> Outcome:
    """For arguments that this worker's code does not accept."""
    return Outcome(kinds.UNFIT, str(error), newer_code=isinstance(error, UnknownArgument))


def describe(error: BaseException) -> str:
    """One line that says what it is, and then the traceback without Fusee's own frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    # With a limit of 0 the summary gets no frames. They are filled in from the cache.
    summary = traceback.TracebackException(type(error), error, frames, limit=0, compact=True)
    _fill_stacks(summary, error, frames)
    first_line, _, _ = f"{type(error).__name__}: {summary}".partition("\n")
    headline = storable(first_line.removesuffix(": "), limits.NOTE)
    trace = storable("".join(summary.format()), limits.ERROR - 2 * limits.NOTE)
    return f"{headline}\n{trace}"


def class_path(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"


def _fill_stacks(summary: Any, error: Any, frames: TracebackType | None) -> None:
    """Gives a stack to the summary, and to those of the exceptions chained to it or inside it."""
    pending = [(summary, error, frames)]  # A chain can be too long for recursion.
    while pending:
        summary, error, frames = pending.pop()
        summary.stack = _formatted_stack(frames)
        related = [(summary.__cause__, error.__cause__), (summary.__context__, error.__context__)]
        if summary.exceptions:
            related += zip(summary.exceptions, error.exceptions, strict=True)
        for other_summary, other_error in related:
            if other_summary:
                pending.append((other_summary, other_error, other_error.__traceback__))


def _formatted_stack(frames: TracebackType | None) -> _FormattedStack:
    positions = []
    entry = frames
    while entry:
        code = entry.tb_frame.f_code
        positions.append((code.co_filename, code.co_name, entry.tb_lineno, entry.tb_lasti))
        entry = entry.tb_next
    key = tuple(positions)
    stack = _cache.get(key)
    if stack is None:
        if len(_cache) >= _CACHE_SIZE:
            _cache.clear()
        stack = _FormattedStack(traceback.format_tb(frames))
        _cache[key] = stack
    return stack
