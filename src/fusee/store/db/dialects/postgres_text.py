"""Keeps any text unchanged in a PostgreSQL database whose encoding is not UTF-8.

A character that the encoding cannot hold is stored as an escape: DEL, "u", its code point in
hexadecimal, and ";". Reading undoes that. None of these characters is special in JSON, in an
array or in a LIKE pattern, so a value can be escaped whatever it holds and however it is nested.

Bytes that another program stored, and that are not valid in the encoding, are read as lone
surrogates, as on SQLite.
"""

import codecs
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader

_MAY_NEED_ESCAPE = re.compile("[\x7f-\ud7ff\ue000-\U0010ffff]")  # a lone surrogate stays invalid
_ESCAPE = re.compile("\x7fu([0-9a-f]{2,5}|10[0-9a-f]{4});")


@cache
def codec_for(encoding: str) -> str | None:
    """Python's name for one of PostgreSQL's encodings. It has none for EUC_TW."""
    if encoding == "SQL_ASCII":  # which stores whatever bytes it is given
        return "utf-8"
    try:
        return codecs.lookup(encoding.replace("WIN", "cp").replace("KOI8", "koi8_")).name
    except LookupError:
        return None


def narrow_codec(server_encoding: str) -> str | None:
    """The codec of a database, if that cannot hold every character."""
    codec = codec_for(server_encoding)
    return None if codec == "utf-8" else codec


def escape(text: str, codec: str) -> str:
    return _MAY_NEED_ESCAPE.sub(lambda found: _stored_form(found[0], codec), text)


def escape_values(values: Sequence[Any], codec: str) -> list[Any]:
    """Also the members of a list."""

    def escaped(value: Any) -> Any:
        if type(value) is list:
            return list(map(escaped, value))
        return escape(value, codec) if isinstance(value, str) else value

    return list(map(escaped, values))


@lru_cache(maxsize=1 << 14)
def _stored_form(character: str, codec: str) -> str:
    # Some codecs replace a character with one that looks like it, so only a round trip tells.
    fits = character.encode(codec, "replace").decode(codec, "replace") == character
    return character if fits and character != "\x7f" else f"\x7fu{ord(character):x};"


def unescape_rows(rows: list[Any]) -> list[Any]:
    return [tuple(map(_unescape, row)) for row in rows]


def _unescape(value: Any) -> Any:
    if type(value) is not str:
        return value
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)


def read_text_leniently(context: AdaptContext) -> None:
    """psycopg would return bytes for SQL_ASCII, and raise for bytes that it cannot decode."""
    for type_name in "text", "varchar", "name":
        context.adapters.register_loader(type_name, _LenientLoader)


class _LenientLoader(Loader):
    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        assert self.connection is not None
        self._codec = codec_for(self.connection.info.parameter_status("client_encoding"))

    def load(self, data: Buffer) -> str:
        return str(data, self._codec or "utf-8", "surrogateescape")
