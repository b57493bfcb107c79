"""Reads fusee.toml: a few settings, and a table for each command."""

import contextlib
import re
import tomllib
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from fusee.config.commands import Commands
from fusee.config.file_settings import FILE_SETTINGS
from fusee.config.problems import folder_of, read_bytes, refuse, source_name
from fusee.config.sources import source_from
from fusee.config.toml_lines import Path, key_lines
from fusee.errors import UsageError, suggest
from fusee.model import addresses, paths, schedules
from fusee.model import options as opts
from fusee.node.settings import Program
from fusee.timing.rule import Rule
from fusee.timing.typed import shown

MAX_BYTES = 8 * 1024 * 1024
MAX_LINES = 500_000
MAX_COMMANDS = 20_000
_MAX_KEYS = 200  # in one table of settings or options
_SETTINGS = (*FILE_SETTINGS, "commands")
_OPTIONS = opts.JOB | opts.COMMAND | opts.SCHEDULE


def load(path: str) -> Program:
    """Raises UsageError, which names each bad line."""
    file = TomlFile(read_bytes(path, MAX_BYTES), path)
    refuse(file.found.problems)
    return file.program()


class TomlFile:
    """Goes on after a problem, so that `found.problems` has them all."""

    def __init__(self, data: bytes, path: str) -> None:
        self.found = Commands(source_name(path))
        self.settings: dict[str, Any] = {}
        self._folder, self._files = folder_of(path), (paths.absolute(path),)
        self._lines: dict[Path, int] = {}
        top = self._by_word(self._parse(data), ())
        for word, (key, value) in top.items():
            with self._at(key):
                self.settings[word] = self._setting(word, value)
        self.found.notify = self.settings.get("notify", [])
        for name, table in self.settings.pop("commands", {}).items():
            self._command(name, table, (top["commands"][0], name))
        self.found.problems.sort(key=lambda problem: problem.line)

    def program(self) -> Program:
        settings = self.settings
        if source := settings.get("app"):
            source.database, source.app = settings.get("database"), settings.get("name", "")
        given = opts.only(settings, ("database", "name", "durability"))
        return Program(source, self.found.declarations(), files=self._files, **given)

    def line_of(self, *path: str) -> int:
        return self._lines.get(path) or (self.line_of(*path[:-1]) if path else 0)

    @contextlib.contextmanager
    def _at(self, *path: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.found.blame(self.line_of(*path), error)

    def _parse(self, data: bytes) -> dict[str, Any]:
        blame = self.found.blame
        if cause := _too_much(data):
            blame(0, cause)
            return {}
        try:
            text = data.decode("utf-8-sig")
            document = tomllib.loads(text)
        except UnicodeError as error:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            blame(line, "This is not UTF-8 text. Save the file as UTF-8.")
        except (ValueError, RecursionError) as error:
            blame(*_syntax_fault(str(error), text))
        else:
            self._lines = key_lines(text)
            return document
        return {}

    def _by_word(self, table: dict[str, Any], path: Path) -> dict[str, tuple[str, Any]]:
        """Keys may be typed in any case, and with a dash as on the command line."""
        words: dict[str, tuple[str, Any]] = {}
        if len(table) > _MAX_KEYS:
            cause = f"A table has {len(table):,} keys; each command needs its own [commands.NAME]."
            self.found.blame(self.line_of(*path), cause)
            return words
        for key, value in table.items():
            with self._at(*path, key):
                if (word := key.lower().replace("-", "_")) in words:
                    raise UsageError(f"{shown(key)} repeats {shown(words[word][0])}; keep one.")
                words[word] = key, value
        return words

    def _setting(self, name: str, value: Any) -> Any:
        if name == "commands":
            return _command_tables(value)
        if name not in FILE_SETTINGS:
            raise _not_a_setting(name, value)
        value = FILE_SETTINGS[name](value, name)
        # These two may be relative paths, which count from the file's folder.
        if name == "database":
            return addresses.resolve(value, self._folder)
        if name == "app":
            return source_from(value, self._folder)
        return value

    def _command(self, name: str, table: Any, path: Path) -> None:
        found, line = self.found, self.line_of(*path)
        if not isinstance(table, dict):
            return found.blame(line, f"{shown(name)} must be a table, as [commands.backup].")
        before, options = len(found.problems), {}
        for word, (key, value) in self._by_word(table, path).items():
            with self._at(*path, key):
                options[word] = _option(word, value)
        if len(found.problems) == before:
            options["cwd"] = paths.absolute(options.get("cwd", ""), self._folder)
            if "timezone" in self.settings and ("cron" in options or "every" in options):
                options.setdefault("timezone", self.settings["timezone"])
            found.add(name, options, line)


def _command_tables(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError("Give each command a table of its own, as [commands.backup].")
    if len(value) > MAX_COMMANDS:
        raise UsageError(f"There are {len(value):,} commands; the limit is {MAX_COMMANDS:,}.")
    return value


def _not_a_setting(name: str, value: object) -> UsageError:
    if isinstance(value, dict | list) or name in _OPTIONS:
        hint = " A command and its options go in a table such as [commands.backup]."
    else:
        hint = suggest(name, _SETTINGS) or f" The settings are {', '.join(_SETTINGS)}."
    return UsageError(f"{shown(name)} is not a setting.{hint}")


def _too_much(data: bytes) -> str | None:
    if len(data) > MAX_BYTES:
        return f"The file is larger than the limit of {MAX_BYTES >> 20} MiB."
    if data.count(b"\n") > MAX_LINES:
        return f"The file has more than the limit of {MAX_LINES:,} lines."
    if re.search(rb"(?m)^(?:[^=.#\n]*+\.){1000}", data):  # tomllib's time grows as their square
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
    if isinstance(value, datetime):  # without an offset it is in the schedule's zone
        value = value.isoformat()
    opts.parse({name: value}, _OPTIONS)
    if name in opts.RULE:
        Rule.from_data({name: value} if name in schedules.TIMED else {"every": 1, name: value})
    return value


def _syntax_fault(message: str, text: str) -> tuple[int, str]:
    cause, _, place = message.partition(" (at ")
    lines = text.split("\n")
    number = int(found[1]) if (found := re.match(r"line (\d+)", place)) else 0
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
    number = number or (len(text.rstrip().split("\n")) if place else 0)
    return number, f"This is not valid TOML: {cause}. {hint}".rstrip()
