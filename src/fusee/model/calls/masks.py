"""Hides a job's secret arguments in whatever is shown to people or sent to other systems.

It works on JSON text and not on data, since a listing has only the start of long arguments, and
another program may have stored text that is no JSON at all.
"""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.tasks import Parameter, Passing, TaskSpec, job_options
from fusee.model.environment import secrets
from fusee.model.jobs.outcome import Claim
from fusee.model.text.variables import HIDDEN, MAY_NAME_A_SECRET, looks_secret

SECRET_RESULT = "$secret"  # A result whose type holds a secret is stored under this key.
# A result that repeats a secret of the environment has a masked copy under this key too.
SHOWN_RESULT = "$shown"
_BEFORE_COPY = f'{{"{SECRET_RESULT}":"{HIDDEN}","{SHOWN_RESULT}":'
_STAR = "*"  # The key of the positional arguments.
_STRING = r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)'  # The last one may have been cut.
_TOKEN = re.compile(rf'(?P<key>{_STRING})\s*+:|{_STRING}|[\[\]{{}},]|[^\s"\[\]{{}},]+', re.DOTALL)


class _Open:
    """An array or an object whose end has not been read yet."""

    def __init__(self, *, holds_positional: bool) -> None:
        self.holds_positional = holds_positional
        self.position = 0


class Mask(NamedTuple):
    """What is hidden, besides every value whose name looks secret."""

    names: frozenset[str] = frozenset()  # These are keys at any depth.
    positions: frozenset[int] = frozenset()

    def as_option(self) -> list[str | int]:
        return [*sorted(self.names), *sorted(self.positions)]

    def covers(self, name: str) -> bool:
        return name.rpartition(".")[2] in self.names or looks_secret(name)

    def hide(self, args: str) -> str:
        """The arguments' JSON, with `"***"` in place of each secret."""
        return _replaced(args, self._spans(args))

    def hide_in_result(self, result: str) -> str:
        """A result is there to be read, so a name that only looks secret is not enough."""
        if not self.names and SECRET_RESULT not in result:
            return result
        names = self.names | {SECRET_RESULT}
        hidden = _replaced(result, _spans(result, names.__contains__, frozenset()))
        return hidden[len(_BEFORE_COPY) : -1] if hidden.startswith(_BEFORE_COPY) else hidden

    def values(self, args: str) -> list[str]:
        """Each secret as an error or an output might spell it, the longest first."""
        found: set[str] = set()
        for start, end in self._spans(args):
            for token in _TOKEN.finditer(args, start, end):
                if not token["key"] and token[0] not in ("true", "false", "null"):
                    found.add(_unquoted(token[0]))
        return secrets.spellings(found) if found else []

    def _spans(self, args: str) -> Iterable[tuple[int, int]]:
        if self.names or self.positions or "\\u" in args or MAY_NAME_A_SECRET.search(args.lower()):
            return _spans(args, self.covers, self.positions)
        return ()


def mask_of(task: TaskSpec | None, own_options: str | None = None) -> Mask:
    """For one job: what its task hides today, and what was to be hidden when it was enqueued."""
    try:
        own = job_options({}, own_options).get("secret", ()) if own_options else ()
        return mask_for(task, own)
    except (ValueError, TypeError, AttributeError):  # Nobody has checked a row from SQL yet.
        return mask_for(task, ())


def secrets_of(claim: Claim) -> list[str]:
    """What must not show in a running job's output: its secret arguments, and variables."""
    return [
        value
        for job in claim.with_followers()
        for value in mask_of(None, job.options).values(job.args or "")
    ] + secrets.of_process


def with_masked_copy(result: str, values: Collection[str]) -> str:
    """Whoever shows a result does not know the secrets of the environment that it came from."""
    if not any(value in result for value in values) or result.startswith(f'{{"{SECRET_RESULT}"'):
        return result

    def masked(token: re.Match[str]) -> str:
        if not token[0].startswith('"'):
            return f'"{HIDDEN}"' if token[0] in values else token[0]
        text = secrets.hide(_unquoted(token["key"] or token[0]), values)
        return json.dumps(text, ensure_ascii=not text.isprintable()) + (":" if token["key"] else "")

    return f'{{"{SECRET_RESULT}":{result},"{SHOWN_RESULT}":{_TOKEN.sub(masked, result)}}}'


def secret_option_for(payloads: Iterable[str], values: Collection[str]) -> list[str | int]:
    """The names and positions of the arguments that have one of these secrets in them."""
    found: dict[str | int, None] = {}

    def search(data: object, holder: str | int | None) -> None:
        if isinstance(data, dict):
            for key, value in data.items():
                search(value, key if _can_be_named(key) else holder)
        elif isinstance(data, list):
            for position, value in enumerate(data):
                search(value, position if holder is None else holder)
        elif holder is not None and secrets.hide_in_data(data, values) != data:
            found[holder] = None

    for args in payloads:
        if any(value in args for value in values):
            search(json.loads(args), None)
    return list(found)


def _can_be_named(key: str) -> bool:
    try:
        return opts.check_name(key, "A key") != _STAR
    except UsageError:
        return False


def mask_for(task: TaskSpec | None, further: str | Iterable[str | int]) -> Mask:
    further = [further] if isinstance(further, str) else further
    if task is None:
        return _mask(tuple(further), ())
    return _mask((*task.options.get("secret", ()), *further), task.parameters or ())


@lru_cache(maxsize=4096)
def _mask(secret: tuple[str | int, ...], parameters: tuple[Parameter, ...]) -> Mask:
    names = {one.rpartition(".")[2] for one in secret if isinstance(one, str)}
    positions = {one for one in secret if isinstance(one, int)}
    for position, parameter in enumerate(parameters):
        if parameter.takes_position and (parameter.name in names or looks_secret(parameter.name)):
            positions.add(position)
            if parameter.passing is Passing.OTHER_POSITIONS:
                names.add(_STAR)
    return Mask(frozenset(names), frozenset(positions))


def _spans(
    text: str, is_secret: Callable[[str], bool], positions: frozenset[int]
) -> Iterator[tuple[int, int]]:
    """Where each secret value starts and ends."""
    opened: list[_Open] = []
    key = None
    tokens = _TOKEN.finditer(text)
    for token in tokens:
        word = token[0]
        if token["key"]:
            key = _unquoted(token["key"])
            continue
        if word == ",":
            if opened:
                opened[-1].position += 1
        elif word in ("]", "}"):
            del opened[-1:]
        elif _is_hidden(key, opened, is_secret, positions):
            if word != "null":  # That no secret was given is worth seeing.
                yield token.start(), _end_of_value(token, tokens, len(text))
        elif word in ("[", "{"):
            is_call = not opened or (key == _STAR and len(opened) == 1)
            opened.append(_Open(holds_positional=word == "[" and is_call))
        key = None


def _is_hidden(
    key: str | None,
    opened: list[_Open],
    is_secret: Callable[[str], bool],
    positions: frozenset[int],
) -> bool:
    if key is not None:
        return key != _STAR and is_secret(key)
    if not opened or not opened[-1].holds_positional or not positions:
        return False
    position = opened[-1].position
    return position in positions or (is_secret(_STAR) and position > max(positions))


def _end_of_value(first: re.Match[str], rest: Iterator[re.Match[str]], length: int) -> int:
    depth, token = 0, first
    while True:
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        if depth <= 0:
            return token.end()
        if (following := next(rest, None)) is None:
            return length
        token = following


def _replaced(text: str, spans: Iterable[tuple[int, int]]) -> str:
    parts, done = [], 0
    for start, end in spans:
        parts += [text[done:start], f'"{HIDDEN}"']
        done = end
    return "".join([*parts, text[done:]])


def _unquoted(token: str) -> str:
    if "\\" in token:
        with contextlib.suppress(ValueError):  # It may have been cut.
            return str(json.loads(token, strict=False))
    return token.strip('"')
