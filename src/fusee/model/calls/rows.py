"""Carries a database driver's row to a job, with the types that JSON would lose."""

import datetime as dt
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from fusee.errors import ArgumentError, UsageError
from fusee.model.calls import payload
from fusee.model.calls.signature import Call, Signature

_ROW, _TAG = "$row", "$"
_KINDS: dict[str, Any] = {
    kind.__name__: kind  # A datetime is also a date, so it comes first.
    for kind in (dt.datetime, dt.date, dt.time, dt.timedelta, Decimal, UUID, bytes)
}


def plain_row(row: Any) -> Any:
    """A dict, if the row's columns have names."""
    if hasattr(row, "_asdict"):  # It is a named tuple, or SQLAlchemy's Row.
        return row._asdict()
    return dict(row) if hasattr(row, "keys") else row


class RowSignature(Signature):
    """A row's author cannot be asked to pass other types, so what is refused is tagged instead."""

    def __init__(self, task: str, function: Any, skip: int = 0) -> None:
        super().__init__(task, function, skip)
        try:
            self._signature.bind(None)
        except TypeError:
            raise UsageError(f"{task} must take one argument, the polled item.") from None

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        try:
            return super().encode(args, kwargs)
        except ArgumentError:
            if len(args) != 1 or kwargs:
                raise
        text = payload.encode({_ROW: _tagged(plain_row(args[0]))}, f"An item of {self.task}")
        self.decode(text)
        return text

    def decode(self, text: str) -> Call:
        if not text.startswith(f'{{"{_ROW}":'):
            return super().decode(text)
        hint = self._hint(next(iter(self._signature.parameters.values())).annotation)
        try:
            row = _untagged(msgspec.json.decode(text)[_ROW])
            if hasattr(hint, "model_validate"):  # pydantic
                return [hint.model_validate(row)], {}
            if isinstance(row, dict) and (fields := getattr(hint, "_fields", None)):
                row = [row[name] for name in fields]  # A named tuple is read by position.
            # Not strict, since SQLite and MySQL give 1 for true.
            return [msgspec.convert(row, hint, strict=False)], {}
        except (ValueError, TypeError, KeyError, msgspec.MsgspecError) as error:
            raise ArgumentError(
                f"An item does not fit the annotation of {self.task}: {error}. "
                "Change the query or the annotation."
            ) from None


def _tagged(value: Any) -> Any:
    if isinstance(value, memoryview | bytearray):
        value = bytes(value)
    for name, kind in _KINDS.items():
        if isinstance(value, kind):
            return {_TAG: [name, value]}
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: ["float", str(value)]}
    if isinstance(value, list | tuple):
        items = [_tagged(item) for item in value]
        return items if isinstance(value, list) else {_TAG: ["tuple", items]}
    if isinstance(value, dict):
        if _TAG in value or not all(isinstance(key, str) for key in value):
            return {_TAG: ["dict", [_tagged(list(pair)) for pair in value.items()]]}
        return {key: _tagged(item) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    raise ArgumentError(
        f"A polled item is or holds a {type(value).__name__}, which cannot be stored. Have fetch "
        "return rows, plain data or ids, or annotate the parameter with the item's dataclass."
    )


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [_untagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _TAG not in value:
        return {key: _untagged(item) for key, item in value.items()}
    name, inner = value[_TAG]
    if name in _KINDS:
        return msgspec.convert(inner, _KINDS[name])
    return {"float": float, "tuple": tuple, "dict": dict}[name](_untagged(inner))
