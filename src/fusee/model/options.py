"""The one options model behind Python, the command line, TOML, crontabs and HTTP.

`parse` turns what users write into plain JSON data, and reads its own output unchanged.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from typing import Any

from fusee.errors import UsageError, suggest
from fusee.model import limits, targets
from fusee.model.retry import policy_from
from fusee.timing.durations import parse_rate, seconds
from fusee.timing.moments import from_micros, to_micros
from fusee.timing.typed import shown

Options = dict[str, Any]
Parser = Callable[[Any, str], Any]


def check_name(value: object, what: str, longest: int = limits.NAME) -> str:
    if (
        not isinstance(value, str)
        or not 0 < len(value) <= longest
        or not value.isprintable()
        or value != value.strip()
    ):
        raise UsageError(
            f"{what} is {shown(value)}; a name is 1 to {longest} printable characters, "
            "with no blank at either end."
        )
    return value


def _queue(value: object, what: str) -> str:
    name = check_name(value, what, limits.SHORT_NAME)
    if "|" in name or "," in name:
        raise UsageError(f"{what} is {name!r}; a queue's name has no '|' or ','.")
    return name


def whole(low: int, high: int) -> Parser:
    def parse(value: object, what: str) -> int:
        if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
            raise UsageError(f"{what} is {shown(value)}; give a whole number, {low} to {high}.")
        return int(value)

    return parse


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{what} is {shown(value)}; give true or false.")
    return value


def _choice(*choices: str) -> Parser:
    def parse(value: object, what: str) -> str:
        word = str(value).lower()
        if word not in choices:
            names = ", ".join(choices)
            raise UsageError(
                f"{what} is {shown(value)}; give one of {names}.{suggest(word, choices)}"
            )
        return word

    return parse


def _span(value: object, what: str) -> float:
    if not (length := seconds(value, what)):
        raise UsageError(f"{what} is {shown(value)}; give a duration above 0, or leave it out.")
    return length


def _text(value: object, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or len(text) > limits.TEXT or "\0" in text:
        raise UsageError(
            f"{what} is {shown(value)}; give text of at most {limits.TEXT:,} characters, "
            "with no NUL."
        )
    try:
        text.encode()
    except UnicodeError:
        raise UsageError(f"{what} is {shown(value)}, which is not valid UTF-8.") from None
    return text


def _texts(value: object, what: str) -> list[str]:
    return [_text(item, what) for item in (value if isinstance(value, list | tuple) else [value])]


def _command(value: object, what: str) -> str | list[str]:
    words = _texts(value, what)
    if not words or not words[0].strip():
        raise UsageError(f"{what} is empty; give shell text, or a program and its arguments.")
    return value if isinstance(value, str) else words


def _shell(value: object, what: str) -> str:
    if isinstance(value, bool):  # as subprocess takes it
        raise UsageError(
            f"{what} is {value}, but it names a program, as '/bin/bash'. Leave it out: "
            "text is always run by a shell, and a list of arguments never is."
        )
    return _text(value, what)


def _env(value: object, what: str) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(name and "=" not in str(name) for name in value):
        raise UsageError(f"{what} must map names without '=' to text, as {{'LANG': 'C'}}.")
    return {_text(name, what): _text(text, f"{what}[{name!r}]") for name, text in value.items()}


def _unique(value: object, what: str) -> bool | str:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str | int) or value == "":
        raise UsageError(f"{what} is {shown(value)}; give True, or a key such as 'order:7'.")
    return _text(str(value), what)


def _rate(value: Any, what: str) -> str:
    count, period = parse_rate(value)
    return f"{count}/{period:.12g}s"


def _time(value: object, what: str) -> str:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            value = repr(value)
    if not isinstance(value, datetime):
        raise UsageError(f"{what} is {shown(value)}; give a time with its zone or offset.")
    return from_micros(to_micros(value, what)).isoformat()


def _span_or_time(value: object, what: str) -> float | str:
    dated = isinstance(value, datetime) or (isinstance(value, str) and value[4:5] == "-")
    return _time(value, what) if dated else _span(value, what)


JOB: dict[str, Parser] = {
    "queue": _queue,
    "priority": whole(-1_000_000_000, 1_000_000_000),
    "retry": lambda value, what: policy_from(value).to_data(),
    "timeout": _span,
    "stall": _span,
    "grace": seconds,
    "at_most_once": flag,
    "unique": _unique,
    "unique_until": _choice("finished", "started"),
    "limit": whole(1, 1_000_000),
    "rate": _rate,
}
CALL: dict[str, Parser] = {"delay": seconds, "at": _time, "expires": _span_or_time}
COMMAND: dict[str, Parser] = {
    "command": _command,
    "cwd": _text,
    "env": _env,
    "inherit_env": flag,
    "shell": _shell,
    "user": check_name,
    "stdin": _text,
    "halt_exit": whole(1, 255),
}
RULE = ("cron", "every", "start", "timezone", "between", "unless_between", "days")
SCHEDULE: dict[str, Parser] = {
    **dict.fromkeys(RULE, lambda value, what: value),  # checked together, as one rule
    "reboot": flag,
    "enabled": flag,
    "description": _text,
    "overlap": _choice("skip", "wait", "replace", "allow"),
    "group": check_name,
    "missed": _choice("once", "skip", "all"),
    "max_late": _span,
    "on_error": _choice("backoff", "halt", "continue"),
    "spread": seconds,
    "overdue": _span,
    "notify": targets.parse_notify,
    "alert_after": whole(1, 1_000_000),
    "ping": targets.parse_ping,
    "mailto": _text,
    "mail_on": _choice("output", "failure"),
}
LOOP: dict[str, Parser] = {"workers": whole(1, 256), "idle": seconds}
_ALL = JOB | CALL | COMMAND | SCHEDULE | LOOP


def parse(values: Mapping[str, Any], allowed: Collection[str]) -> Options:
    """Checked options. None stays None: it takes away what a lower layer has set."""
    parsed: Options = {}
    for name, value in values.items():
        if name not in allowed:
            choices = sorted(allowed)
            near = name not in _ALL and suggest(str(name), choices)  # a real one is no typing slip
            hint = near or f" The options are {', '.join(choices)}."
            raise UsageError(f"{shown(name)} is not an option here.{hint}")
        if name == "retry" and value in (None, False):
            value = 0
        parsed[name] = None if value is None else _ALL[name](value, name)
    if parsed.get("delay") is not None and parsed.get("at") is not None:
        raise UsageError("Both delay and at were given; a job has one time, so give one of them.")
    return parsed


def listed(value: object) -> list[Any]:
    """For an option that takes one thing, several, or None."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def merged(*layers: Mapping[str, Any]) -> Options:
    """Later layers win, and None removes."""
    found = {name: value for layer in layers for name, value in layer.items()}
    return {name: value for name, value in found.items() if value is not None}


def only(options: Mapping[str, Any], names: Collection[str]) -> Options:
    return {name: value for name, value in options.items() if name in names}
