"""Finds every problem of a TOML file, a crontab or a Python app. No job runs."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from fusee.api.app import App
from fusee.api.task import Task
from fusee.config import machine, toml_file
from fusee.config.commands import Commands
from fusee.config.crontab import specs
from fusee.config.problems import Problem, read_bytes
from fusee.config.toml_file import TomlFile
from fusee.errors import UsageError
from fusee.model.messages import Source
from fusee.model.tasks import COMMAND, Declarations
from fusee.worker.loading.apps import load

# No crontab line begins so.
_TOML_TABLE = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*+(?:\[|commands(?:\.|[ \t]*=[ \t]*\{))")
_DECLARING = ("task", "schedule", "command", "loop", "poll")


def read(path: str, system: bool = False, user: str | None = None) -> Commands | TomlFile:
    """A file in whichever of the two formats it has."""
    if path.lower().endswith(".py"):
        raise UsageError(f"{path} is Python, which is run and not imported: fusee -A {path} run.")
    data = read_bytes(path, toml_file.MAX_BYTES)
    if not (path.lower().endswith(".toml") or _TOML_TABLE.search(data)):
        return specs.parse(data, path, system, user)
    if system or user:
        raise UsageError(f"--system and --user are for crontabs, and {path} is TOML.")
    return TomlFile(data, path)


def lacking(file: Commands | TomlFile) -> list[Problem]:
    """What this machine lacks to run the file's commands."""
    found = file.found if isinstance(file, TomlFile) else file
    lines = file.line_of if isinstance(file, TomlFile) else lambda *path: 0
    return [
        *(Problem(found.source, lines("notify"), c) for c in machine.alert_faults(found.notify)),
        *(
            Problem(found.source, max(one.line, lines("commands", one.task.name, option)), cause)
            for one in found.commands
            for option, cause in machine.lacks(one.options)
        ),
    ]


def check_file(path: str, system: bool, here: bool) -> tuple[Declarations, list[Problem]]:
    file = read(path, system)
    found = file.found if isinstance(file, TomlFile) else file
    declared = found.declarations()
    problems = sorted(found.problems + (lacking(file) if here else []), key=lambda p: p.line)
    if isinstance(file, TomlFile) and (source := file.program().source):
        in_code, more = check_app(source, here)
        problems += more
        try:
            declared = declared.plus(in_code)
        except UsageError as error:
            problems.append(Problem(found.source, 0, str(error)))
    return declared, problems


def check_app(source: Source, here: bool) -> tuple[Declarations, list[Problem]]:
    """Imports the module, and carries on past each declaration that is refused."""
    declared, where = Declarations([], [], []), source.file or source.module
    problems: list[Problem] = []
    with _lenient(problems, here), contextlib.redirect_stdout(sys.stderr):
        try:
            declared = load(source).declarations()
        except UsageError as error:
            cause, *frames = str(error).removeprefix(f"{where} ").split("\n  ")
            place = re.match(r"(.*?), line (\d+): ", frames[-1]) if frames else None
            problems.append(Problem(*(place[1], int(place[2])) if place else (where, 0), cause))
    problems += [Problem(where, 0, c) for c in machine.alert_faults(declared.notify) if here]
    return declared, problems


@contextlib.contextmanager
def _lenient(problems: list[Problem], here: bool) -> Iterator[None]:
    """For this while, App's decorators note a mistake and leave their function as it is."""

    def guard(call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            if caller.f_globals.get("__name__", "").startswith("fusee."):
                return call(*args, **kwargs)
            place = caller.f_code.co_filename, caller.f_lineno
            try:
                made = call(*args, **kwargs)
            except UsageError as error:
                problems.append(Problem(*place, str(error)))
                return args[-1] if args and callable(args[-1]) else lambda target: target
            if not isinstance(made, Task):
                return guard(made)
            if here and made.handler.spec.kind == COMMAND:
                problems.extend(
                    Problem(*place, c) for _, c in machine.lacks(made.handler.spec.options)
                )
            return made

        return guarded

    originals = {name: getattr(App, name) for name in _DECLARING}
    for name, method in originals.items():
        setattr(App, name, guard(method))
    try:
        yield
    finally:
        for name, method in originals.items():
            setattr(App, name, method)
