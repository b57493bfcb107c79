"""Writes the typed keyword arguments of `using` and the decorators. `make docs` runs it."""

import types
import typing

from fusee.api.machinery.declaring import CODE_OPTIONS
from fusee.api.machinery.scheduling import FUNCTION_OPTIONS
from fusee.model import options as opts
from fusee.model.schedules import plans
from fusee.node.settings import SETTINGS
from support.manual import ROOT

FILE = ROOT / "src" / "fusee" / "api" / "option_types.py"

_HEAD = '''"""The options that each decorator and `using` take, for type checkers.

`make docs` writes this file from `model/options.py`, with `tests/support/option_types.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, time, tzinfo
from os import PathLike
from typing import Any, Literal, TypedDict

import fusee
from fusee.model.declarations.retry import Policy
from fusee.model.jobs.resources import Resource
from fusee.timing.durations import Duration
from fusee.timing.fluent import When
'''

# An option's type is that of its JSON form, but for these, where Python takes more.
_PYTHON_TYPES = {
    "after": "fusee.Job | int | Iterable[fusee.Job | int]",
    "aliases": "str | Iterable[str]",
    "at": "datetime | str",
    "between": "str | Sequence[str | time | Sequence[str | time]]",
    "command": "str | Sequence[str | PathLike[str]]",
    "connection": "object",
    "cwd": "str | PathLike[str]",
    "days": "str | int | Iterable[str | int]",
    "env": "Mapping[str, str | PathLike[str]]",
    "env_file": "str | PathLike[str] | Sequence[str | PathLike[str]]",
    "expires": "Duration | datetime",
    "key": "Callable[..., object] | str | Sequence[str]",
    "log_file": "str | PathLike[str]",
    "name": "str",
    "notify": "str | Callable[..., object] | Iterable[str | Callable[..., object]]",
    "pidfile": "str | PathLike[str]",
    "poll": "str | Sequence[str | PathLike[str]]",
    "stop_at": "str | time",
    "retry": "int | Policy | Mapping[str, Any]",
    "retry_on": "type[BaseException] | Sequence[type[BaseException]]",
    "shell": "str | PathLike[str]",
    "start": "datetime | str",
    "threaded": "bool",
    "timezone": "str | tzinfo",
    "unique": "bool | str | int",
    "unless_between": "str | Sequence[str | time | Sequence[str | time]]",
    "uses": "str | Resource | Sequence[str | Resource]",
    "when": "When",
}


def _spelled(json_type):
    """A list or a dict of a narrower type must fit too, so those become read-only types."""
    origin, parts = typing.get_origin(json_type), typing.get_args(json_type)
    if origin in (types.UnionType, typing.Union):
        return " | ".join(map(_spelled, parts))
    if origin in (list, dict):
        return f"{'Sequence' if origin is list else 'Mapping'}[{', '.join(map(_spelled, parts))}]"
    if origin is typing.Literal:
        return _literal(parts)
    return "None" if json_type is type(None) else json_type.__name__


def _literal(values):
    return f"Literal[{', '.join(map(repr, values))}]".replace("'", '"')


def type_of(name, table):
    if name in _PYTHON_TYPES:
        return _PYTHON_TYPES[name]
    value_type = table[name].type
    if value_type.is_duration:
        return "Duration"
    if value_type.choices and value_type.json_type is str:
        return _literal(value_type.choices)
    return _spelled(value_type.json_type)


class _Classes:
    def __init__(self):
        self.texts = []
        self._keys = {}

    def add(self, name, doc, bases, keys, table=opts.OPTIONS):
        inherited = {key for base in bases for key in self._keys[base]}
        own = [key for key in dict.fromkeys(keys) if key not in inherited]
        self._keys[name] = inherited.union(own)
        text = f'class {name}({", ".join(bases) or "TypedDict"}, total=False):\n    """{doc}"""\n'
        if own:
            text += "\n" + "".join(f"    {key}: {type_of(key, table)} | None\n" for key in own)
        self.texts.append(text)


def current_text():
    classes = _Classes()
    add = classes.add
    add("_OfRuns", "The job options that a schedule takes too.", [], plans.JOB_OPTIONS)
    add("_OfJobs", "All job options.", ["_OfRuns"], [*opts.JOB, "key"])
    add("_OfSchedules", "A time rule, and what happens at its times.", [], opts.SCHEDULE)
    add("_OfLoops", "What a loop adds to a schedule.", [], opts.LOOP)
    add("CallOptions", "For `using`.", ["_OfJobs"], [*opts.CALL, "connection", "after"])
    add("TaskOptions", "For `app.task` and `app.action`.", ["_OfJobs"], CODE_OPTIONS)
    scheduled = [*plans.OPTIONS, "name", *FUNCTION_OPTIONS, "when"]
    add("ScheduleOptions", "For `app.schedule`.", ["_OfRuns", "_OfSchedules"], scheduled)
    data = [*plans.OPTIONS, "connection"]
    add("DataScheduleOptions", "For `app.schedules.add`.", ["_OfRuns", "_OfSchedules"], data)
    add("LoopOptions", "For `app.loop`.", ["ScheduleOptions", "_OfLoops"], [])
    of_items = [name for name in (*opts.JOB, *CODE_OPTIONS) if name != "unique"]
    add("PollOptions", "For `app.poll`.", ["_OfRuns", "_OfSchedules"], of_items)
    command = [name for name in opts.COMMAND if name != "command"]
    add("CommandOptions", "For `app.command`.", ["_OfJobs", "_OfSchedules", "_OfLoops"], command)
    add("PipelineOptions", "For `app.pipeline`.", ["_OfJobs", "_OfSchedules"], [])
    add("NodeOptions", "For `app.run`.", [], SETTINGS, SETTINGS)
    return "\n\n".join([_HEAD, *classes.texts])


def write():
    FILE.write_text(current_text(), "utf-8", newline="\n")
