"""Gives a step's result the same value and type the first time as in every replay."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from fusee.errors import ArgumentError, UsageError
from fusee.model.calls import payload
from fusee.model.calls.signature import Signature
from fusee.model.jobs.raises import Abort

PLAIN = payload.decoder()
_MOST_READERS = 1000
_readers: dict[object, Any] = {}


class StepError(UsageError, Abort):
    """A step is used in a way that no retry would mend."""


def reader_for(function: Callable[..., Any]) -> Any:
    """The decoder of the type that the function says it returns."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    identity: object = function
    if not isinstance(function, type):
        if not inspect.isroutine(function):
            function = inspect.unwrap(type(function).__call__)
        # A lambda or a nested function is a new object in each job, but its code is not.
        identity = getattr(function, "__code__", None)
        if identity is None:
            return PLAIN
        # Code objects that are alike compare equal, whatever their annotations and their files.
        identity = (identity, function.__module__, function.__qualname__)
    if (reader := _readers.get(identity)) is None:
        if len(_readers) >= _MOST_READERS:
            _readers.clear()
        if isinstance(function, type):
            reader = payload.decoder(function)
        else:
            reader = Signature("a step", function).result_reader
        _readers[identity] = reader
    return reader


def encode(name: str, value: object, reader: Any) -> str:
    try:
        return payload.encode_result(value, reader)
    except ArgumentError as error:
        raise StepError(
            f"The step {name!r} has run, but is not stored, so a retry would run it again. {error}"
        ) from None


def decode(name: str, text: str, reader: Any) -> Any:
    try:
        return reader.decode(text if payload.is_pydantic(reader) else payload.plain_result(text))
    except (msgspec.MsgspecError, ValueError, TypeError) as error:
        raise StepError(
            f"The stored result of the step {name!r} does not fit the type that its function "
            f"returns: {error}. Make the type accept it and retry the job, or give the step a new "
            "name, so that it runs again."
        ) from None
