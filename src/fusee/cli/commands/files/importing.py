"""`fusee import`: stores the jobs of a file, and says how to move over from cron."""

import contextlib
import os
import shlex
import sys
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from fusee.cli import flags, formats, output, tables
from fusee.cli.context import Context, pass_context
from fusee.config.files import STANDARD_INPUT
from fusee.errors import DatabaseError, DatabaseUnavailable, UsageError
from fusee.model import options as opts
from fusee.model.text import paths
from fusee.model.text.cleaning import printable
from fusee.timing.durations import format_duration

if TYPE_CHECKING:
    from fusee.admin.operations.importing import Import, Outcome, Step
    from fusee.config.commands import Commands

_MAX_SECTION_LINES = 50
_NOT_IMPORTED: list[str] = ["database", "name", "durability", "app"]
_COLUMNS: dict[str, Any] = {
    "LINE": "line",
    "NAME": "name",
    "IMPORT": "action",
    "STATUS": "status",
    "WHEN": "when",
    "USER": "user",
    "COMMAND": lambda record: formats.shorten(_text(record["command"]), 60),
}
_DIFFERENCES = (
    "A job does not start while its last run, or a line with the same command, is still running.",
    "Output and failures are kept for `fusee logs` and `fusee why`. Output is mailed only where "
    "the crontab sets MAILTO.",
    "Variables that PAM adds for cron, such as those in /etc/environment, are not set.",
)


@click.command("import")
@click.argument("file")
@flags.system_crontab
@click.option("--user", metavar="NAME", help="Whose crontab it is, if not your own.")
@click.option("--on", is_flag=True, help="Switch them on, except where an operator has switched.")
@click.option(
    "--prune", is_flag=True, help="Remove what came from this file and is no longer in it."
)
@click.option("--dry-run", is_flag=True, help="Show what would happen, and store nothing.")
@output.json_option
@pass_context
def import_(
    context: Context,
    file: str,
    system: bool,
    user: str | None,
    on: bool,
    prune: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Store the jobs of a crontab or a TOML file, switched off.

    \b
      crontab -l | fusee import -
      fusee import --system /etc/cron.d/backup --dry-run
    """
    from fusee.admin.operations.importing import Import
    from fusee.config import checks
    from fusee.config.problems import refuse
    from fusee.config.toml.toml_file import TomlFile

    parsed = checks.read(file, system=system, user=user)
    found = checks.commands_of(parsed)
    is_crontab = not isinstance(parsed, TomlFile)
    try:
        refuse(found.problems)
    except UsageError as error:
        raise UsageError(f"{error}\nNothing was imported.") from None
    if prune and not found.commands:  # This is what a failed `crontab -l` gives.
        raise UsageError(
            f"{found.source} has no jobs, so --prune would remove them all; use `fusee remove`."
        )
    source = _Source(file, is_crontab=is_crontab, system=system, user=user)
    work = Import(found, source.identity(), switch_on=on)
    if dry_run:
        outcome = _preview(context, work)
    else:
        outcome = work.apply(context.database(create=True), prune=prune)
    tables.listing(
        [_record(step) for step in outcome.steps],
        _COLUMNS,
        as_json=as_json,
        empty="It has no jobs.",
    )
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        if isinstance(parsed, TomlFile):
            _report_unused_settings(context, file, parsed.settings)
        elif outcome.steps:
            _section("What differs from cron:", [*_DIFFERENCES, *found.notes])
        missing = [str(problem) for problem in checks.missing_on_machine(parsed)]
        _section("On this machine:", missing + _other_users(found))
        removal = "Removed" if prune and not dry_run else "--prune removes these"
        _section(
            f"{removal}, since they came from this file and are no longer in it:", outcome.stale
        )
        _summary(context, outcome, dry_run=dry_run)
        if not dry_run:
            _next_steps(context, outcome, source)


class _Source(NamedTuple):
    """The file that is imported, and how it was read."""

    file: str
    is_crontab: bool
    system: bool
    user: str | None

    def identity(self) -> str:
        """Stored with each command, so that --prune touches only what came from this source."""
        from fusee.system.processes.accounts import own_name

        if self.file != STANDARD_INPUT:
            return os.path.realpath(self.file)
        user = self.user or own_name()
        if not self.is_crontab:
            return f"TOML input of {user}"
        return f"system input of {user}" if self.system else f"input of {user}"

    def switch_on_command(self, context: Context) -> str:
        words = [self.file]
        if self.system:
            words.append("--system")
        if self.user:
            words += ["--user", self.user]
        command = context.command("import", *words, "--on")
        is_own_crontab = self.is_crontab and not (self.user or self.system)
        if is_own_crontab and self.file == STANDARD_INPUT:
            return f"crontab -l | {command}"
        return command


def _report_unused_settings(context: Context, file: str, settings: dict[str, Any]) -> None:
    if paths.absolute(file) != context.target.toml_file:
        unused = [name for name in _NOT_IMPORTED if name in settings]
        _section("These settings count only when the file is run with -A:", unused)


def _preview(context: Context, work: "Import") -> "Outcome":
    try:
        return work.preview(context.database())
    except DatabaseUnavailable:
        raise
    except DatabaseError:  # There is no database yet.
        return work.preview(None)


def _text(command: str | list[str]) -> str:
    return printable(command if isinstance(command, str) else shlex.join(command))


def _record(step: "Step") -> dict[str, Any]:
    options = step.command.options
    cron = "@reboot" if options.get("reboot") else options.get("cron")
    every = f"every {format_duration(options['every'])}" if "every" in options else None
    return {
        "name": step.command.task.name,
        "line": step.command.line,
        "action": step.action,
        "status": step.status,
        "when": cron or every or "when triggered",
        "cron": cron,
        **{key: options.get(key) for key in ("every", "timezone", "command", "user", "cwd")},
        "stdin": options.get("stdin") or None,
        "description": options.get("description"),
    }


def _section(heading: str, lines: list[str]) -> None:
    if not lines:
        return
    output.say(f"\n{heading}")
    for line in lines[:_MAX_SECTION_LINES]:
        output.say(f"- {line}")
    if len(lines) > _MAX_SECTION_LINES:
        output.say(f"- ... and {len(lines) - _MAX_SECTION_LINES:,} more")


def _other_users(found: "Commands") -> list[str]:
    from fusee.system.processes.accounts import own_name

    users = {one.task.options.get("user") for one in found.commands} - {None, own_name()}
    if not users:
        return []
    names = ", ".join(sorted(map(str, users)))
    return [f"The jobs of {names} fail unless root, or that user, runs the node."]


def _summary(context: Context, outcome: "Outcome", *, dry_run: bool) -> None:
    counts = Counter(step.action for step in outcome.steps)
    counts["switched on"] = sum(step.switches_on for step in outcome.steps)
    summary = (
        ", ".join(f"{count} {action}" for action, count in counts.items() if count) or "nothing"
    )
    output.say()
    if dry_run:
        output.say(f"A dry run, so nothing was stored: {summary}.")
        return
    context.changed(f"Imported: {summary}")
    if outcome.steps and not context.database().dialect.is_private():
        output.warn(
            "Others can write to this database, so only a node started with "
            "--allow-stored-commands runs these commands."
        )


def _waits_to_be_switched_on(step: "Step") -> bool:
    """Whether it is off only because it was imported without --on."""
    is_off = step.enabled is False and not step.switches_on
    return is_off and bool(opts.get(step.command.options, "enabled"))


def _next_steps(context: Context, outcome: "Outcome", source: _Source) -> None:
    waiting = any(map(_waits_to_be_switched_on, outcome.steps))
    switch_on = source.switch_on_command(context)
    if waiting and source.is_crontab:
        steps = [
            f"Start a node: `{context.prefix} run`, or for good `{context.prefix} daemon install`.",
            f"Try a job: `{context.command('trigger', outcome.steps[0].command.task.name)}`.",
            f"Switch them all on: `{switch_on}`, or one at a time with `{context.prefix} on NAME`.",
            "Take those lines out of cron at once (`crontab -e`), or both will run them.",
        ]
        _section("They are OFF. To cut over:", steps)
    elif waiting:
        output.say(f"Switch them on with `{switch_on}`, or with `{context.prefix} on NAME`.")
    elif source.is_crontab and any(step.status == "ON" for step in outcome.steps):
        output.say("Take these lines out of cron now (`crontab -e`), or both will run them.")
