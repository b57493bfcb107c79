"""Reads fusee.toml: a few settings, and a table for each command."""

import contextlib
import os
import re
import tomllib
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from fusee.config.commands import Command, Commands
from fusee.config.files import folder_of, read_bytes, source_name, why_too_large
from fusee.config.problems import Problem, refuse
from fusee.config.sources import source_from
from fusee.config.toml import defaults
from fusee.config.toml.key_lines import KeyPath, key_lines
from fusee.config.toml.settings import FILE_SETTINGS
from fusee.errors import UsageError, suggest
from fusee.model import options as opts
from fusee.model.declarations import mail, pipelines, targets
from fusee.model.declarations.tasks import RESOURCE_OPTIONS, resource_spec
from fusee.model.environment import env_files, of_commands, references
from fusee.model.schedules import plans
from fusee.model.text import addresses, paths
from fusee.node.settings import Program
from fusee.timing.rule import Rule
from fusee.timing.typed import shown

MAX_BYTES = 8 * 1024 * 1024
MAX_LINES = 500_000
MAX_COMMANDS = 20_000
_MAX_KEYS = 200  # The most in one table of settings or options.
_SETTINGS = (*FILE_SETTINGS, "defaults", "resources", "commands", "pipelines")
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_OPTIONS = plans.COMMAND_OPTIONS
_PARTS_OF_PIPELINES = {"steps": pipelines.stages_of, "always": pipelines.stage_of}


def load(path: str) -> Program:
    """Raises UsageError, which names each bad line."""
    file = TomlFile(read_bytes(path, MAX_BYTES), path)
    refuse([*file.found.problems, *file.missing])
    return file.program()


class _Entry(NamedTuple):
    key: str  # As it was typed, which is how its line is found.
    value: Any


class TomlFile:
    """Goes on after a problem, so that `found.problems` has them all."""

    def __init__(self, data: bytes, path: str) -> None:
        self.found = Commands(source_name(path))
        self.settings: dict[str, Any] = {}
        self.missing: list[Problem] = []  # The file is right, and this machine lacks something.
        self._folder = folder_of(path)
        self._files: tuple[str, ...] = (paths.absolute(path),)
        self._lines: dict[KeyPath, int] = {}
        top = self._entries(self._parse(data), ())
        for name, entry in top.items():
            with self._reporting_at(entry.key):
                self.settings[name] = self._setting(name, entry.value)
        self._read_variables(top)
        by_mail = targets.by_plain_mail(self.settings.get("alert_mail"))
        self.found.notify = [*self.settings.get("notify", ()), *by_mail]
        if "report_mail" in self.settings or "report_mail" not in top:  # or that has the problem
            with self._reporting_at(top["report_at"].key if "report_at" in top else ""):
                self.found.mail = mail.settings_from(self.settings)
        self._defaults: dict[str, Any] = {}
        if "defaults" in self.settings:
            self._defaults = self._options(self.settings["defaults"], (top["defaults"].key,))
        self._resource_names = list(self.settings.get("resources", ()))
        for name, table in self.settings.pop("resources", {}).items():
            self._resource(name, table, (top["resources"].key, name))
        for name, table in self.settings.pop("commands", {}).items():
            self._command(name, table, (top["commands"].key, name))
        for name, table in self.settings.pop("pipelines", {}).items():
            with self._reporting_at(*(path_of_table := (top["pipelines"].key, name))):
                self._pipeline(name, table, path_of_table)
        if not (self.found.problems or "app" in top):
            self.found.check_steps(self.found.declarations())
        self.found.problems.sort(key=lambda problem: problem.line)

    def _read_variables(self, top: dict[str, _Entry]) -> None:
        """Reads the env files, and then the database, whose address may need them."""
        found, settings = self.found, self.settings
        found.env_files = tuple(self._paths(settings.get("env_file")))
        self._files += found.env_files
        try:
            found.variables = env_files.read(found.env_files)
        except UsageError as error:
            self._add_missing(top["env_file"], error)
        if (address := settings.pop("database", None)) is None:
            return
        try:
            variables = os.environ | found.variables
            settings["database"] = addresses.resolve(address, self._folder, variables)
        except UsageError as error:
            if not (isinstance(address, str) and references.names_in(address)):
                found.add_problem(self.line_of(top["database"].key), error)
            elif not self.missing:
                self._add_missing(top["database"], error)

    def _add_missing(self, entry: _Entry, error: UsageError) -> None:
        self.missing.append(Problem(self.found.source, self.line_of(entry.key), str(error)))

    def _paths(self, given: object) -> list[str]:
        return [paths.absolute(path, self._folder) for path in opts.listed(given)]

    def program(self) -> Program:
        settings = self.settings
        if source := settings.get("app"):
            source.database = settings.get("database")
            source.app = settings.get("name", "")
            source.variables = self.found.variables
            source.secrets = of_commands.app_secrets(self.found.declarations())
        given = opts.only(settings, ("database", "name", "durability"))
        return Program(source, self.found.declarations(), files=self._files, **given)

    def line_of(self, *path: str) -> int:
        """The line of a key, or else of the nearest table that holds it, or else 0."""
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path, 0)

    @contextlib.contextmanager
    def _reporting_at(self, *path: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.found.add_problem(self.line_of(*path), error)

    def _parse(self, data: bytes) -> dict[str, Any]:
        if cause := _exceeded_limit(data):
            self.found.add_problem(0, cause)
            return {}
        try:
            text = data.decode("utf-8-sig")
            document = tomllib.loads(text)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            self.found.add_problem(line, "This is not UTF-8 text. Save the file as UTF-8.")
        except (ValueError, RecursionError) as error:
            self.found.add_problem(*_syntax_problem(str(error), text))
        else:
            self._lines = key_lines(text)
            return document
        return {}

    def _entries(self, table: dict[str, Any], path: KeyPath) -> dict[str, _Entry]:
        """By plain name. Keys may be typed in any case, and with a dash as on the command line."""
        entries: dict[str, _Entry] = {}
        if len(table) > _MAX_KEYS:
            cause = (
                f"A table has {len(table):,} keys, and the limit is {_MAX_KEYS}. Each command "
                "needs its own [commands.NAME]."
            )
            self.found.add_problem(self.line_of(*path), cause)
            return entries
        for key, value in table.items():
            with self._reporting_at(*path, key):
                name = key.lower().replace("-", "_")
                if name in entries:
                    raise UsageError(f"{shown(key)} repeats {shown(entries[name].key)}; keep one.")
                entries[name] = _Entry(key, value)
        return entries

    def _setting(self, name: str, value: Any) -> Any:
        if name in ("commands", "pipelines"):
            return _tables(name, value)
        if name == "resources":
            if not isinstance(value, dict) or not all(isinstance(v, dict) for v in value.values()):
                raise UsageError("Give each resource a table of its own, as [resources.api].")
            return value
        if name == "defaults":
            if not isinstance(value, dict):
                raise UsageError("Give the defaults a table of their own, as [defaults].")
            return value
        if name not in FILE_SETTINGS:
            raise _not_a_setting(name, value)
        value = FILE_SETTINGS[name](value, name)
        return source_from(value, self._folder) if name == "app" else value

    def _resource(self, name: str, table: dict[str, Any], path: KeyPath) -> None:
        problems_before = len(self.found.problems)
        numbers: dict[str, Any] = {}
        for option, entry in self._entries(table, path).items():
            with self._reporting_at(*path, entry.key):
                numbers |= opts.parse({option: entry.value}, RESOURCE_OPTIONS)
        if len(self.found.problems) == problems_before:
            with self._reporting_at(*path):
                self.found.resources.append(resource_spec(name, numbers))

    def _check_uses(self, options: dict[str, Any]) -> None:
        """With an app, the resource may be declared there. Its jobs then wait if it is not."""
        for name in () if "app" in self.settings else opts.listed(options.get("uses")):
            if name not in self._resource_names:
                hint = suggest(name, self._resource_names) or f" Add a table [resources.{name}]."
                raise UsageError(f"It uses {name!r}, which this file does not declare.{hint}")

    def _command(self, name: str, table: Any, path: KeyPath) -> None:
        found = self.found
        line = self.line_of(*path)
        if not isinstance(table, dict):
            found.add_problem(line, f"{shown(name)} must be a table, as [commands.backup].")
            return
        problems_before = len(found.problems)
        options = defaults.applied(self._defaults, self._options(table, path))
        if len(found.problems) > problems_before:
            return
        with self._reporting_at(*path, "uses"):
            self._check_uses(options)
        if "env_file" in options:
            options["env_file"] = self._paths(options["env_file"])
        options["cwd"] = paths.absolute(options.get("cwd", ""), self._folder)
        found.add(name, self._with_zone(options), line)

    def _with_zone(self, options: dict[str, Any]) -> dict[str, Any]:
        if "timezone" in self.settings and not options.keys().isdisjoint(plans.ZONED):
            return {"timezone": self.settings["timezone"]} | options
        return options

    def _pipeline(self, name: str, table: Any, path: KeyPath) -> None:
        found = self.found
        if not isinstance(table, dict):
            raise UsageError(f"{shown(name)} must be a table, as [pipelines.nightly].")
        if found.has_command(name):
            raise UsageError(f"{name!r} is a command too; give one of them another name.")
        problems_before = len(found.problems)
        own, parts = {}, {}
        for option, entry in self._entries(table, path).items():
            with self._reporting_at(*path, entry.key):
                if option in _PARTS_OF_PIPELINES:
                    _PARTS_OF_PIPELINES[option](entry.value)
                    parts[option] = entry.value
                elif defaults.is_opt_out(option, entry.value, self._defaults):
                    own[option] = False
                else:
                    pipelines.check_option(option)
                    opts.parse({option: None}, (*pipelines.OPTIONS, *_PARTS_OF_PIPELINES))
                    own[option] = _option(option, entry.value)
        if len(found.problems) == problems_before:
            options = self._with_zone(defaults.applied_to_pipeline(self._defaults, own))
            specs = pipelines.specs(name, parts.get("steps"), parts.get("always"), options)
            found.pipelines.append(Command(*specs, self.line_of(*path)))

    def _options(self, table: dict[str, Any], path: KeyPath) -> dict[str, Any]:
        """Those of a command, or the defaults. One with a problem is left out."""
        options = {}
        is_of_defaults = len(path) == 1
        for name, entry in self._entries(table, path).items():
            with self._reporting_at(*path, entry.key):
                if is_of_defaults:
                    defaults.check(name)
                if not defaults.is_opt_out(name, entry.value, self._defaults):
                    options[name] = _option(name, entry.value)
                else:
                    options[name] = False
        return options


def _tables(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"Give each {name[:-1]} a table of its own, as [{name}.backup].")
    if len(value) > MAX_COMMANDS:
        raise UsageError(f"There are {len(value):,} {name}; the limit is {MAX_COMMANDS:,}.")
    return value


def _not_a_setting(name: str, value: object) -> UsageError:
    if name == "mailto":
        hint = " To mail failures, set alert_mail. To mail output, put mailto under [defaults]."
    elif isinstance(value, dict | list) or name in _OPTIONS:
        hint = suggest(name, ["defaults"]) if isinstance(value, dict) else ""
        hint = hint or " A command and its options go in a table such as [commands.backup]."
    else:
        hint = suggest(name, _SETTINGS) or f" The settings are {', '.join(_SETTINGS)}."
    return UsageError(f"{shown(name)} is not a setting.{hint}")


def _exceeded_limit(data: bytes) -> str | None:
    if cause := why_too_large(data, MAX_BYTES, MAX_LINES):
        return cause
    # The time that tomllib takes grows as the square of the dots in a key.
    if re.search(rb"(?m)^(?:[^=.#\n]*+\.){1000}", data):
        return "A key has more than the limit of 1,000 dots."
    return None


def _option(name: str, value: Any) -> Any:
    """Checks one option by itself, so that a problem is told with that option's line."""
    if name not in _OPTIONS and name in _SETTINGS:
        raise UsageError(f"{name} is a setting of the whole file; put it above the first table.")
    if name not in _OPTIONS and isinstance(value, dict) and not suggest(name, ["env", "retry"]):
        raise UsageError(
            f'{shown(name)} is not an option. Quote a name that has a dot: [commands."a.b"].'
        )
    if name == "command" and isinstance(value, str) and "\xa0" in _QUOTED.sub("", value):
        raise UsageError("The command has a no-break space, which parts no words; type it again.")
    if isinstance(value, datetime):  # Without an offset, it is in the schedule's zone.
        value = value.isoformat()
    opts.parse({name: value}, _OPTIONS)
    if name in opts.RULE:
        # A rule needs a time, so any interval is added to check a window or a zone alone.
        any_time = {} if name in plans.TIMED else {"every": 1}
        Rule.from_data(any_time | {name: value})
    return value


def _syntax_problem(message: str, text: str) -> tuple[int, str]:
    """The line and the cause, from tomllib's message, which is all that it gives before 3.14."""
    cause, _, place = message.partition(" (at ")
    lines = text.split("\n")
    numbered = re.match(r"line (\d+)", place)
    number = int(numbered[1]) if numbered else 0
    line = lines[number - 1] if number else ""
    if re.search("[\u2018\u2019\u201c\u201d\xa0]", line):
        hint = "It has curly quotes or a no-break space; type those again."
    elif "\r" in line.rstrip():
        hint = "End lines with LF or CRLF, not with a carriage return alone."
    elif line.startswith("```"):
        hint = "Remove the ``` lines that were copied with it."
    elif "\\" in line:
        hint = "Put text that has backslashes in 'single quotes'."
    elif "=" in line and cause.startswith(("Invalid value", "Expected newline")):
        hint = 'Text needs quotes, as in every = "10s".'
    else:
        hint = ""
    if place and not numbered:  # The place is the end of the document.
        number = len(text.rstrip().split("\n"))
    return number, f"This is not valid TOML: {cause}. {hint}".rstrip()
