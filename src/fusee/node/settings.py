"""What a node runs, and its settings.

Each setting is defined once, as a field of `Settings` or `Hosting`. `app.run()`, the flags of
`fusee run` and the manual's table all come from those fields.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from fusee.errors import UsageError, suggest
from fusee.model import options as opts
from fusee.model.declarations.tasks import Declarations
from fusee.model.nodes.hosts import parse_labels
from fusee.model.nodes.messages import Source
from fusee.model.options import BOOLEAN, DURATION, Option, ValueType, whole_number
from fusee.store.jobs.pruning import Retention
from fusee.system.cpus import usable_cores
from fusee.timing.durations import seconds
from fusee.timing.typed import shown

# The headings under which `fusee run --help` lists the settings.
GENERAL = "Options"
PROCESS = "The node's process"
WORKERS = "Workers"
HISTORY = "Log and history"
SERVERS = "On PostgreSQL and MySQL"

_MEGABYTE = 1 << 20
_LOG_MEGABYTES = 10
_SIZE_UNITS = {"k": 1 << 10, "m": _MEGABYTE, "g": 1 << 30}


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
    file_without_database: str | None = None  # Such a TOML file uses the user's own database.

    @property
    def origins(self) -> list[Source | str]:
        return [self.source, *self.files] if self.source else list(self.files)


def _queues(value: object, what: str) -> frozenset[str]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    names = opts.listed(value) or [""]  # An empty list is refused as an empty name is.
    return frozenset(opts.JOB["queue"](name, what) for name in names)


def _size(value: object, what: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmg])i?b?", str(value).strip().lower())
    if found:
        number, unit = found.groups()
        return int(float(number) * _SIZE_UNITS[unit])
    if type(value) is int and value >= _MEGABYTE:
        return value
    raise UsageError(f"{what} is {shown(value)}; give a size with its unit, as 500MB or 2GB.")


def _lease(value: object, what: str) -> float:
    if (length := seconds(value, what)) < 1:
        raise UsageError(f"{what} is {shown(value)}; give at least 1s.")
    return length


def _path(value: object, what: str) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise UsageError(f"{what} is {shown(value)}; give the path of a file.")
    return os.path.abspath(os.path.expanduser(value))


def _companions(value: Any, what: str) -> tuple[list[str], ...]:
    if not isinstance(value, list | tuple) or not all(map(_is_argument_list, value)):
        raise UsageError(f"{what} is {shown(value)}; give a list of lists, as [['redis-server']].")
    return tuple(opts.COMMAND["command"](argv, what) for argv in value)


def _is_argument_list(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


_SIZE = ValueType(_size, str | int, "SIZE")
_PATH = ValueType(_path, str, "FILE")
_COUNT = whole_number(0, 1 << 40)


USUAL_SHUTDOWN_TIMEOUT = 25.0
# A service's manager waits this many seconds for jobs that cannot run again, since one may hang.
LONGEST_STOP = 3600


def _setting(
    value_type: ValueType,
    section: str,
    *,
    default: Any = None,
    default_factory: Callable[[], Any] | None = None,
    **description: Any,
) -> Any:
    """A dataclass field that carries its `Option`, which later takes its name from the field."""
    option = Option("", "node", value_type, default=default, **description)
    metadata = {"option": option, "section": section}
    if default_factory:
        return field(default_factory=default_factory, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """How the node runs jobs."""

    workers: int = _setting(
        whole_number(1, 500),
        GENERAL,
        help="The most queued jobs to run at once.",
        details="Schedules and alerts get a process beyond it.",
        default_factory=lambda: 4 * usable_cores(),
        default_text="4 for each core",
    )
    queues: frozenset[str] | None = _setting(
        ValueType(_queues, str | list[str], "A,B"),
        GENERAL,
        help="The queues to serve.",
        default_text="all",
    )
    labels: tuple[str, ...] = _setting(
        ValueType(parse_labels, str | list[str], "NAME", repeatable=True),
        GENERAL,
        help="A further name that the node answers to, besides its host's.",
        details="See [hosts](hosts.md). In Python it is `labels`.",
        flag_name="label",
        default=(),
        default_text="none",
    )
    concurrency: int = _setting(
        whole_number(1, 100_000),
        WORKERS,
        help="The most async and threaded jobs to run at once in one worker.",
        default=256,
    )
    drain: bool = _setting(
        BOOLEAN,
        PROCESS,
        help="Fire no schedule, and exit once no job is ready, blocked or running.",
        default=False,
    )
    duration: float | None = _setting(
        DURATION,
        PROCESS,
        help="Start nothing after this long, and exit when the running jobs have finished.",
        details="In Python it is `duration`.",
        flag_name="for",
    )
    shutdown_timeout: float | None = _setting(
        DURATION,
        GENERAL,
        help="How long a stop waits for running jobs.",
        details="See [stopping](operating.md#stopping).",
        default_text="25s, and no limit for a job that cannot run again",
    )
    allow_stored_commands: bool = _setting(
        BOOLEAN,
        GENERAL,
        help="Trust the commands and alert addresses in a database that others can write.",
        details="See [the trust rule](commands.md#the-trust-rule).",
        default=False,
    )
    spawn: bool = _setting(
        BOOLEAN,
        WORKERS,
        help="Start each worker afresh, and never fork one.",
        details="`FUSEE_SPAWN=1` does the same.",
        default=False,
        default_text="off on Linux",
    )
    max_jobs: int = _setting(
        _COUNT,
        WORKERS,
        help="Replace a worker after this many jobs.",
        default=0,
        default_text="no limit",
    )
    max_memory: int = _setting(
        _SIZE,
        WORKERS,
        help="Replace a worker between jobs once it holds this much, as 500MB.",
        default=0,
        default_text="no limit",
    )
    idle_timeout: float = _setting(
        DURATION, WORKERS, help="A spare worker leaves after this long.", default=30.0
    )
    lease: float = _setting(
        DURATION._replace(parse=_lease),
        SERVERS,
        help="On a server, others take a silent node's jobs after this long.",
        default=15.0,
    )
    freeze_limit: float = _setting(
        DURATION,
        SERVERS,
        help="End the jobs that a database outage has frozen for this long.",
        default=120.0,
    )
    keep_done: float = _setting(
        DURATION,
        HISTORY,
        help="Keep done jobs this long.",
        details="See [retention](operating.md#retention).",
        default=Retention().done,
    )
    keep_failed: float = _setting(
        DURATION,
        HISTORY,
        help="Keep failed and cancelled jobs this long.",
        default=Retention().failed,
    )
    keep_rows: int = _setting(
        _COUNT,
        HISTORY,
        help="The most jobs to keep in each finished state.",
        default=Retention().rows,
    )

    @property
    def retention(self) -> Retention:
        return Retention(self.keep_done, self.keep_failed, self.keep_rows)


@dataclass(frozen=True)
class Hosting:
    """How the node's process behaves on its machine."""

    detach: bool = _setting(
        BOOLEAN,
        PROCESS,
        help="Go into the background, where `fusee daemon` controls it.",
        details="See [in the background](operating.md#in-the-background).",
        default=False,
    )
    pidfile: str | None = _setting(_PATH, PROCESS, help="Keep a PID file here.")
    log_file: str | None = _setting(
        _PATH,
        HISTORY,
        help="Write the log here, and rotate it.",
        details="See [logs](operating.md#logs).",
    )
    log_format: str = _setting(
        opts.one_of("text", "json"), HISTORY, help="The format of the log.", default="text"
    )
    log_size: int = _setting(
        _SIZE,
        HISTORY,
        help="Rotate the log file at this size.",
        default=_LOG_MEGABYTES * _MEGABYTE,
        default_text=f"{_LOG_MEGABYTES}MB",
    )
    reload: bool = _setting(
        BOOLEAN,
        PROCESS,
        help="Load the app again whenever one of its files changes.",
        default=False,
    )
    companions: tuple[list[str], ...] = _setting(
        ValueType(_companions, list[list[str]]),
        PROCESS,
        help="Programs that run beside the node, such as the dashboard.",
        default=(),
        has_flag=False,
    )


_FIELDS = (*fields(Settings), *fields(Hosting))
_HOSTING_NAMES = {one.name for one in fields(Hosting)}
SETTINGS: dict[str, Option] = {
    one.name: one.metadata["option"]._replace(name=one.name) for one in _FIELDS
}


def in_section(section: str) -> list[Option]:
    return [SETTINGS[one.name] for one in _FIELDS if one.metadata["section"] == section]


def parse_options(values: dict[str, Any]) -> tuple[Settings, Hosting]:
    hosting = Hosting(**_parsed(opts.only(values, _HOSTING_NAMES)))
    others = {name: value for name, value in values.items() if name not in _HOSTING_NAMES}
    return parse_settings(**others), hosting


def parse_settings(**values: Any) -> Settings:
    """None means the default. FUSEE_SPAWN=1 makes `spawn` the default."""
    for name in values:
        if name not in SETTINGS or name in _HOSTING_NAMES:
            raise UsageError(f"{name!r} is not a setting of a node.{suggest(name, list(SETTINGS))}")
    given = _parsed(values)
    given.setdefault("spawn", os.environ.get("FUSEE_SPAWN") == "1")
    return Settings(**given)


def _parsed(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: SETTINGS[name](value, name) for name, value in values.items() if value is not None
    }
