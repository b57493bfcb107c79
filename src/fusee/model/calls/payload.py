"""JSON for arguments and results, with the types that Fusee adds to msgspec's."""

import contextlib
import math
import os
import re
from datetime import date
from itertools import accumulate
from typing import Any, Protocol

import msgspec

from fusee.errors import ArgumentError
from fusee.model import limits
from fusee.model.calls.masks import SECRET_RESULT, SHOWN_RESULT, with_masked_copy
from fusee.model.calls.pydantic_types import uses_pydantic
from fusee.model.environment import secrets

STAR = "*"  # In an object of keyword arguments, this key holds the positional ones.
RESULT = "The result"
BAD_JSON = (msgspec.MsgspecError, RecursionError, UnicodeError)  # A decoder may raise each.
_WRAPPERS = (
    [SECRET_RESULT],
    [SECRET_RESULT, SHOWN_RESULT],
    ["$value", "$unset"],
    ["$value", "$class"],
    ["$value", "$unset", "$class"],
)


def _to_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, date):  # It is of a subclass, such as freezegun's or pendulum's.
        return value.isoformat()
    for plain in (str, int, float):
        if isinstance(value, plain):
            return plain(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _from_json(kind: Any, value: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, os.PathLike):
        return kind(value)  # type: ignore[call-arg]
    if hasattr(kind, "model_validate"):  # pydantic
        return kind.model_validate(value)
    return value


_encode = msgspec.json.Encoder(enc_hook=_to_json).encode
_pack = msgspec.msgpack.Encoder(enc_hook=_to_json).encode
# MessagePack's marker of a float, and then an exponent of all ones, which a finite float never has.
_PACKED_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_ALWAYS_WITHIN_LIMITS = 2 * limits.NESTING  # So few bytes can be neither too large nor too deep.
# The closing quote is optional, or each quote in a string that never ends would be a new start.
_STRINGS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")


class Decoder(Protocol):
    @property
    def type(self) -> Any: ...
    def decode(self, text: Any, /) -> Any: ...


def decoder(annotation: Any = Any) -> Decoder:
    if uses_pydantic(annotation):
        from fusee.model.calls.pydantic_json import Codec

        with contextlib.suppress(TypeError):  # It may be a msgspec Struct that holds a model.
            return Codec(annotation)
    try:
        return msgspec.json.Decoder(annotation, dec_hook=_from_json)
    except (TypeError, NameError):  # JSON cannot tell some types apart, such as `str | UUID`.
        return msgspec.json.Decoder()


def is_pydantic(reader: Decoder) -> bool:
    return not isinstance(reader, msgspec.json.Decoder)


def written_for(reader: Any, value: object, what: str) -> tuple[object, bool]:
    """What to encode for a value that pydantic will read, and whether it will arrive equal."""
    try:
        data, is_exact = reader.write(value, whole=what == RESULT)
    except RecursionError:
        raise _too_deep(what) from None
    except (ValueError, TypeError) as error:
        raise _no_json(what, error) from None
    return msgspec.Raw(data), is_exact


def _no_json(what: str, error: Exception) -> ArgumentError:
    return ArgumentError(
        f"{what} cannot be stored as JSON: {error}. Pass plain data, or an id to load it by."
    )


def encode(value: object, what: str) -> str:
    try:
        data = _encode(value)
    except RecursionError:
        raise _too_deep(what) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise _no_json(what, error) from None
    if len(data) > _ALWAYS_WITHIN_LIMITS:
        check_size(data, what)
    return data.decode()


def encode_result(value: object, reader: Decoder | None = None) -> str:
    text = _encode_result(value, reader)
    return with_masked_copy(text, secrets.of_process) if secrets.of_process else text


def _encode_result(value: object, reader: Decoder | None) -> str:
    """Also refuses a NaN or an infinity, which msgspec would silently write as null.

    Arguments need no such check, since `Signature` reads them back and compares them.
    """
    if reader and is_pydantic(reader):
        written, is_exact = written_for(reader, value, RESULT)
        if is_exact:  # Otherwise the function has not kept to its annotation.
            has_secrets = getattr(reader, "has_secrets", False)
            return encode({SECRET_RESULT: written} if has_secrets else written, RESULT)
    return encode_finite(value, RESULT)


def encode_finite(value: object, what: str) -> str:
    text = encode(value, what)
    if "null" in text and _may_hold_non_finite(value):
        data = msgspec.to_builtins(value, builtin_types=[msgspec.Raw], enc_hook=_to_json)
        _refuse_non_finite(data, what)
    return text


def plain_result(text: str) -> str:
    """Without the wrappers that only a reader with the result's pydantic model has a use for."""
    if text.startswith('{"$'):
        with contextlib.suppress(msgspec.MsgspecError):  # It may have been cut for a listing.
            parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
            if list(parts) in _WRAPPERS:
                return plain_result(bytes(next(iter(parts.values()))).decode())
    return text


def _may_hold_non_finite(value: object) -> bool:
    """Many results hold a None, and this clears them much faster than a walk in Python would."""
    try:
        return _PACKED_NON_FINITE.search(_pack(value)) is not None
    except OverflowError:  # MessagePack has no integers beyond 64 bits.
        return True


def _refuse_non_finite(data: object, what: str) -> None:
    if isinstance(data, float) and not math.isfinite(data):
        raise ArgumentError(
            f"{what} cannot be stored as JSON, which has no {data}. Use None or text in its place."
        )
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list | tuple):
        for item in data:
            _refuse_non_finite(item, what)


def check_size(data: bytes, what: str) -> None:
    if len(data) > limits.PAYLOAD:
        raise ArgumentError(
            f"{what} would take {len(data):,} bytes, and the limit is {limits.PAYLOAD:,} (1 MB). "
            "Store the data elsewhere and pass its id or path."
        )
    if data.count(b"[") + data.count(b"{") > limits.NESTING:
        brackets = _STRINGS.sub(b"", data).translate(None, _NOT_BRACKETS)
        steps = (1 if bracket in b"[{" else -1 for bracket in brackets)
        if max(accumulate(steps), default=0) > limits.NESTING:
            raise _too_deep(what)


def _too_deep(what: str) -> ArgumentError:
    return ArgumentError(f"{what} may nest {limits.NESTING} levels deep at most; flatten the data.")
