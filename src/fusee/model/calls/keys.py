"""Hashes that stand for users' values in an index: limit keys and unique keys."""

from binascii import b2a_base64
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

_PLAIN = bytes.maketrans(b"+/", b"-_")
_NOT_PLAIN = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


class CallKeys(NamedTuple):
    """What the rules need to know of one call's arguments."""

    limit: int | None = None
    unique: str | None = None
    former: tuple[str, ...] = ()  # These are the unique keys under the task's earlier names.


@cache
def _encoder() -> Callable[[object], bytes]:
    from msgspec.json import Encoder

    return Encoder(enc_hook=_plain, order="sorted").encode


def _plain(value: Any) -> object:
    """A pydantic model's text leaves out some of its fields, and a secret's is only stars."""
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if not hasattr(value, "model_dump"):
        return str(value)
    whole, given = value.model_dump(), value.model_dump(exclude_unset=True)
    # To set a field to its default is another call than to leave it unset.
    if given != whole and given != value.model_dump(exclude_defaults=True):
        return {"whole": whole, "given": given}
    return whole


def _encode(value: Any) -> bytes:
    """The same bytes in every process, whatever the order of a dict or a set."""
    try:
        return _encoder()(value)
    except TypeError:  # msgspec sorts only keys that are text, and members that have an order.
        if isinstance(value, list | tuple):
            return b"[%b]" % b",".join(map(_encode, value))
        members = value if isinstance(value, set | frozenset) else _fields(value).items()
        return b"{%b}" % b",".join(sorted(map(_encode, members)))


def _fields(value: Any) -> Any:
    from msgspec import to_builtins

    if isinstance(value, dict):
        return value
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name, None) for name in value.__dataclass_fields__}
    if hasattr(value, "model_dump"):
        return _plain(value)
    return to_builtins(value, enc_hook=_plain)


def digest(value: object) -> str:
    """Twelve characters that are safe in a name."""
    return _as_text(_hash(_encode(value), 9))


def number_for(value: object) -> int:
    """A hash that fits a signed 64-bit column."""
    return int.from_bytes(_hash(_encode(value), 9)[:8]) >> 1


def unique_key(app: str, task: str, key: object) -> str:
    """It begins like the key, so that neighbours such as orders 7 and 8 share an index page."""
    data = _encode(key)
    start = data[:200].translate(None, _NOT_PLAIN)[:20].decode()
    whole = _hash(f"{app}\n{task}\n".encode() + data, 16)
    return f"{start}.{_as_text(whole)}"


def _hash(data: bytes, size: int) -> bytes:
    from hashlib import blake2b

    return blake2b(data, digest_size=size).digest()


def _as_text(data: bytes) -> str:
    return b2a_base64(data).translate(_PLAIN, b"=\n").decode()
