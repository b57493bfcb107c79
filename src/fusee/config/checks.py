"""Finds every problem of a TOML file or a crontab. No job runs."""

import re
from collections import Counter

from fusee.config import machine
from fusee.config.app_check import check_app
from fusee.config.commands import Commands
from fusee.config.crontab import specs
from fusee.config.files import read_bytes
from fusee.config.problems import Problem
from fusee.config.toml import toml_file
from fusee.config.toml.toml_file import TomlFile
from fusee.errors import UsageError
from fusee.model.declarations.tasks import Declarations
from fusee.model.environment import env_files

# No line of a crontab begins like this.
_TOML_TABLE = re.compile(
    rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*+(?:\[|(?:commands|pipelines)(?:\.|[ \t]*=[ \t]*\{))"
)


def read(
    path: str, *, system: bool = False, user: str | None = None, names: Counter[str] | None = None
) -> Commands | TomlFile:
    """A file in whichever of the two formats it has. Crontabs that go together share `names`."""
    if path.lower().endswith(".py"):
        raise UsageError(f"{path} is Python, which is run and not imported: fusee -A {path} run.")
    data = read_bytes(path, toml_file.MAX_BYTES)
    if not (path.lower().endswith(".toml") or _TOML_TABLE.search(data)):
        return specs.parse(data, path, system=system, user=user, names=names)
    if system or user:
        raise UsageError(f"--system and --user are for crontabs, and {path} is TOML.")
    return TomlFile(data, path)


def commands_of(file: Commands | TomlFile) -> Commands:
    return file.found if isinstance(file, TomlFile) else file


def missing_on_machine(file: Commands | TomlFile) -> list[Problem]:
    """What this machine lacks to run the file's commands."""

    def line_of(*keys: str) -> int:
        return file.line_of(*keys) if isinstance(file, TomlFile) else 0

    found = commands_of(file)
    problems = list(file.missing) if isinstance(file, TomlFile) else []
    env_files.apply_own(found.variables)
    if cause := machine.missing_for_alerts(found.declarations()):
        problems.append(Problem(found.source, line_of("notify"), cause))
    for command in found.commands:
        for missing in machine.missing_for(command.options, found.variables):
            line = max(command.line, line_of("commands", command.task.name, missing.option))
            problems.append(Problem(found.source, line, missing.cause))
    return problems


def check_file(path: str, *, system: bool, syntax_only: bool) -> tuple[Declarations, list[Problem]]:
    """Also checks the Python app that a TOML file names."""
    file = read(path, system=system)
    found = commands_of(file)
    declared = found.declarations()
    problems = list(found.problems)
    if not syntax_only:
        problems += missing_on_machine(file)
    problems.sort(key=lambda problem: problem.line)
    if isinstance(file, TomlFile) and (source := file.program().source):
        in_code, app_problems = check_app(source, syntax_only=syntax_only)
        problems += app_problems
        try:
            declared = declared.plus(in_code)
        except UsageError as error:
            problems.append(Problem(found.source, 0, str(error)))
        if not problems:
            found.check_steps(declared)
            problems += found.problems
    return declared, problems
