"""Finds the secrets among variables, and hides them in output however that is cut up."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from fusee.model.text.variables import HIDDEN, looks_secret

_SHORTEST = 4  # A shorter value would be found all over a text, and so give itself away.
_SHORTEST_LINE = 16  # A line of a private key is a secret by itself, from this length on.
_NO_SECRETS = ("true", "false", "null", "none")
_PASSWORD_IN_LOGIN = re.compile(r"://[^:/@]*:(.+)", re.DOTALL)
_PASSWORD_IN_QUERY = re.compile(r"[?&]password=([^&]+)")

of_process: list[str] = []  # those of the env files that this process or its node has loaded


def remember(values: Iterable[str]) -> None:
    """Those of earlier loads stay, since their jobs may still be running."""
    of_process[:] = dict.fromkeys([*of_process, *values])


def among(variables: Mapping[str, str], also: Collection[str] = ()) -> list[str]:
    """The values whose names look secret or are in `also`, and the passwords in URLs."""
    found = []
    for name, value in variables.items():
        if looks_secret(name) or name in also:
            found += [value, *(line for line in value.splitlines() if len(line) >= _SHORTEST_LINE)]
        login = value.rpartition("@")[0]
        for password in _PASSWORD_IN_LOGIN.findall(login) + _PASSWORD_IN_QUERY.findall(value):
            found += [password, unquote(password)]
    return spellings(value for value in found if value.lower() not in _NO_SECRETS)


def spellings(values: Iterable[str]) -> list[str]:
    """Each value as an error or an output might spell it, the longest first."""
    found: set[str] = set()
    for value in values:
        if len(value) >= _SHORTEST:
            as_json = json.dumps(value)[1:-1]
            found |= {value, repr(value)[1:-1], as_json, as_json.replace("/", "\\/")}
            found.add(quote(value, safe="", errors="replace"))
    return sorted(found, key=lambda value: (-len(value), value))


@lru_cache(maxsize=64)
def _compiled(values: tuple[str, ...]) -> tuple[list[bytes], re.Pattern[bytes]]:
    encoded = sorted({value.encode(errors="replace") for value in values}, key=len, reverse=True)
    return encoded, re.compile(b"|".join(map(re.escape, encoded)))


def hide(text: str, values: Collection[str]) -> str:
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    return text


def hide_in_data(data: Any, values: Collection[str]) -> Any:
    """In each text and number of nested lists and dicts."""
    if not values:
        return data
    if isinstance(data, dict):
        return {name: hide_in_data(value, values) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [hide_in_data(value, values) for value in data]
    if isinstance(data, str):
        return hide(data, values)
    return HIDDEN if isinstance(data, int | float) and str(data) in values else data


class StreamMask:
    """Hides secrets in a stream. It holds back only what may be the start of one."""

    def __init__(self, values: Collection[str]) -> None:
        """There must be at least one value."""
        self._secrets, self._pattern = _compiled(tuple(values))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        starts = self._unfinished(data)
        parts, done = [], 0
        has_any = any(secret in data for secret in self._secrets)  # much quicker than the pattern
        for found in self._pattern.finditer(data) if has_any else ():
            if any(done <= start <= found.start() for start in starts):
                break  # More data may show a longer secret here.
            parts += [data[done : found.start()], HIDDEN.encode()]
            done = found.end()
        end = min((start for start in starts if start >= done), default=len(data))
        self._held = data[end:]
        return b"".join([*parts, data[done:end]])

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(HIDDEN.encode(), held)

    def _unfinished(self, data: bytes) -> list[int]:
        """The places from which the rest of the data is the start of a secret."""
        starts = []
        for secret in self._secrets:
            start = data.find(secret[0], max(0, len(data) - len(secret) + 1))
            while start >= 0:
                if secret.startswith(data[start:]):
                    starts.append(start)
                start = data.find(secret[0], start + 1)
        return starts
