"""What a node runs, and how."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fusee.errors import UsageError, suggest
from fusee.model import options as opts
from fusee.model.messages import Source
from fusee.model.tasks import Declarations
from fusee.store.jobs.pruning import Retention
from fusee.timing.durations import seconds
from fusee.timing.typed import shown


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Program:
    """An app's module, if it has Python tasks, and what is declared outside that module."""

    source: Source | None = None
    declarations: Declarations = field(default_factory=lambda: Declarations([], [], []))
    database: str | None = None  # used where the module's app names none
    name: str = "default"
    durability: str = "power"
    expects: frozenset[str] = frozenset()  # tasks that the module's import must declare
    files: tuple[str, ...] = ()  # what `declarations` were read from, for `reload` to watch
    lodger: str | None = None  # a TOML file that names no database, and so uses the user's own


@dataclass(frozen=True)
class Settings:
    workers: int = field(default_factory=lambda: 4 * cores())
    queues: frozenset[str] | None = None  # None: all
    concurrency: int = 256  # async jobs in one worker
    drain: bool = False
    duration: float | None = None  # serve this long, then let the running jobs finish
    shutdown_timeout: float = 25.0
    allow_stored_commands: bool = False
    spawn: bool = False  # never fork workers
    max_jobs: int = 0  # replace a worker after this many
    max_memory: int = 0  # or once it holds this many bytes
    idle_timeout: float = 30.0  # a spare worker leaves after this long
    lease: float = 15.0
    freeze_limit: float = 120.0
    keep_done: float = Retention().done
    keep_failed: float = Retention().failed
    keep_rows: int = Retention().rows

    @property
    def retention(self) -> Retention:
        return Retention(self.keep_done, self.keep_failed, self.keep_rows)


@dataclass(frozen=True)
class Hosting:
    """How the node's process behaves on its machine."""

    detach: bool = False
    pidfile: str | None = None
    log_file: str | None = None
    log_format: str = "text"
    log_size: int = 10 << 20  # bytes at which the log file is rotated
    reload: bool = False  # when a file of the app changes
    companions: tuple[list[str], ...] = ()  # programs that run beside it, such as the dashboard


def _queues(value: object, what: str) -> frozenset[str]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    return frozenset(opts.JOB["queue"](name, what) for name in opts.listed(value) or [""])


def _size(value: object, what: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmg])i?b?", str(value).strip().lower())
    if found:
        return int(float(found[1]) * 1024 ** ("kmg".index(found[2]) + 1))
    if type(value) is int and value >= 1 << 20:
        return value
    raise UsageError(f"{what} is {shown(value)}; give a size with its unit, as 500MB or 2GB.")


def _lease(value: object, what: str) -> float:
    if (length := seconds(value, what)) < 1:
        raise UsageError(f"{what} is {shown(value)}; give at least 1s.")
    return length


_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "workers": opts.whole(1, 500),
    "queues": _queues,
    "concurrency": opts.whole(1, 100_000),
    "max_jobs": opts.whole(0, 1 << 40),
    "max_memory": _size,
    "keep_rows": opts.whole(0, 1 << 40),
    "lease": _lease,
    **dict.fromkeys(("drain", "allow_stored_commands", "spawn"), opts.flag),
    **dict.fromkeys(("duration", "shutdown_timeout", "idle_timeout", "freeze_limit"), seconds),
    **dict.fromkeys(("keep_done", "keep_failed"), seconds),
}


def _path(value: object, what: str) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise UsageError(f"{what} is {shown(value)}; give the path of a file.")
    return os.path.abspath(os.path.expanduser(value))


def _log_format(value: object, what: str) -> str:
    if (word := str(value).lower()) not in ("text", "json"):
        raise UsageError(f"{what} is {shown(value)}; give 'text' or 'json'.")
    return word


def _companions(value: Any, what: str) -> tuple[list[str], ...]:
    lists = (list, tuple)
    if not isinstance(value, lists) or not all(isinstance(v, lists) and v for v in value):
        raise UsageError(f"{what} is {shown(value)}; give a list of lists, as [['redis-server']].")
    return tuple(opts.COMMAND["command"](argv, what) for argv in value)


_HOSTING: dict[str, Callable[[Any, str], Any]] = {
    "detach": opts.flag,
    "pidfile": _path,
    "log_file": _path,
    "log_format": _log_format,
    "log_size": _size,
    "reload": opts.flag,
    "companions": _companions,
}


def parse_options(values: dict[str, Any]) -> tuple[Settings, Hosting]:
    own = opts.merged(opts.only(values, _HOSTING))
    hosting = Hosting(**{name: _HOSTING[name](value, name) for name, value in own.items()})
    return parse_settings(**{k: v for k, v in values.items() if k not in _HOSTING}), hosting


def parse_settings(**values: Any) -> Settings:
    """None means the default. FUSEE_SPAWN=1 makes `spawn` the default."""
    for name in values.keys() - _PARSERS.keys():
        hint = suggest(name, [*_PARSERS, *_HOSTING])
        raise UsageError(f"{name!r} is not a setting of a node.{hint}")
    given = opts.merged({"spawn": os.environ.get("FUSEE_SPAWN") == "1"}, opts.merged(values))
    return Settings(**{name: _PARSERS[name](value, name) for name, value in given.items()})
