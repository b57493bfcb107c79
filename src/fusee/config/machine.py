"""What this machine lacks to run a command: its user, folder, program or variables."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fusee.config.crontab.variables import home_of
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations import targets
from fusee.model.declarations.tasks import Declarations
from fusee.model.environment import env_files, of_commands
from fusee.system.mail import NO_SENDMAIL, find_sendmail
from fusee.timing.typed import shown

# Shell text is judged by its first word, and only if the shell would take that word as it stands.
_PROGRAM = re.compile(r"\s*([\w./+-]+)(?=$|[\s;|&<>])(?!\s*\()")
_BUILT_IN = re.compile(
    r"\.|alias|builtin|case|cd|command|declare|echo|eval|exec|exit|export|false|for|function|hash|"
    r"if|kill|let|printf|pwd|read|readonly|set|shopt|source|test|time|trap|true|type|ulimit|umask|"
    r"unset|until|wait|while|fusee"
)
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")


class Missing(NamedTuple):
    option: str  # The option that names what is missing.
    cause: str


def missing_for(
    options: Mapping[str, Any], app_variables: Mapping[str, str] | None = None
) -> Iterator[Missing]:
    user = options.get("user")
    folder = options.get("cwd") or os.getcwd()
    if user and not home_of(user):
        yield Missing("user", f"This machine has no user {shown(user)}.")
    if not os.path.isdir(folder):
        yield Missing("cwd", f"There is no folder {shown(folder)} to run in.")
    inherited = {**os.environ, **(app_variables or {})}
    try:
        own = env_files.read(options.get("env_file", ()), inherited) | options.get("env", {})
    except UsageError as error:
        yield Missing("env_file", str(error))
        return
    variables = inherited | own if opts.get(options, "inherit_env") else own
    path = variables.get("PATH", os.defpath)
    for option, program in _programs(options):
        if cause := _why_not_runnable(program, folder, path):
            yield Missing(option, cause)
    try:
        targets.require_apprise(options.get("notify", ()))
        of_commands.require_addresses(options, app_variables or {})
    except UsageError as error:
        yield Missing("notify" if "notify" in options else "ping", str(error))


def missing_for_alerts(declared: Declarations) -> str | None:
    """For those of the app as a whole, and for its report."""
    try:
        targets.require_apprise(declared.notify)
        of_commands.require_app_addresses(declared)
    except UsageError as error:
        return str(error)
    is_mailing = declared.mail.report_mail or any(map(targets.is_plain_mail, declared.notify))
    if is_mailing and not declared.mail.smtp and not find_sendmail():
        return f"No mail can be sent: {NO_SENDMAIL}"
    return None


def _programs(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each option that names a program, with that program."""
    shell = options.get("shell")
    is_known_shell = os.path.basename(shell or shutil.which("sh") or "") in _SHELLS
    commands = opts.only(options, ("command", "poll"))
    if shell and any(isinstance(command, str) for command in commands.values()):
        yield "shell", shell
    for option, command in commands.items():
        if not isinstance(command, str):
            yield option, command[0]
        elif (
            is_known_shell
            and (found := _PROGRAM.match(command))
            and not _BUILT_IN.fullmatch(found[1])
        ):
            yield option, found[1]


def _why_not_runnable(program: str, folder: str, path: str) -> str | None:
    if not os.path.dirname(program):
        search = os.pathsep.join(os.path.join(folder, part) for part in path.split(os.pathsep))
        found = program == "fusee" or shutil.which(program, path=search)
        return None if found else f"There is no program {shown(program)} (PATH is {path})."
    file = os.path.join(folder, program)
    if shutil.which(file):
        return None
    if os.path.isfile(file):
        return f"{shown(program)} is not executable; run chmod +x on it."
    return f"There is no program {shown(os.path.normpath(file))}."
