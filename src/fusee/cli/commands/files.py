"""`fusee import`, `export` and `check`."""

import contextlib
import os
import sys
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context
from fusee.errors import DatabaseError, DatabaseUnavailable, UsageError
from fusee.model import options as opts
from fusee.model import paths
from fusee.model.text import printable

if TYPE_CHECKING:
    from fusee.admin.operations.importing import Import, Outcome, Step
    from fusee.config.commands import Commands

_system = click.option(
    "--system", is_flag=True, help="A crontab with a user column, as /etc/crontab."
)
_COLUMNS: dict[str, Any] = {
    "LINE": "line",
    "NAME": "name",
    "IMPORT": "action",
    "STATUS": "status",
    "WHEN": "when",
    "USER": "user",
    "COMMAND": lambda record: output.shorten(_text(record["command"]), 60),
}
_DIFFERENCES = (
    "A job does not start while its last run, or a line with the same command, is still running.",
    "Output and failures are kept for `fusee logs` and `fusee why`. Output is mailed only where "
    "the crontab sets MAILTO.",
    "Variables that PAM adds for cron, such as those in /etc/environment, are not set.",
)


@click.command("import")
@click.argument("file")
@_system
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
    from fusee.config.problems import STANDARD_INPUT, refuse
    from fusee.config.toml_file import TomlFile
    from fusee.system.processes.accounts import own_name

    read = checks.read(file, system, user)
    found = read.found if isinstance(read, TomlFile) else read
    try:
        refuse(found.problems)
    except UsageError as error:
        raise UsageError(f"{error}\nNothing was imported.") from None
    if prune and not found.commands:  # as when `crontab -l` has failed
        raise UsageError(
            f"{found.source} has no jobs, so --prune would remove them all; use `fusee remove`."
        )
    is_crontab = not isinstance(read, TomlFile)
    piped = "TOML input" if not is_crontab else "system input" if system else "input"
    place = f"{piped} of {user or own_name()}" if file == STANDARD_INPUT else os.path.realpath(file)
    work = Import(found, place, on)
    if dry_run:
        outcome = _preview(context, work)
    else:
        outcome = work.apply(context.database(create=True), prune)
    output.listing([_record(step) for step in outcome.steps], _COLUMNS, as_json, "It has no jobs.")
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        differences = [*_DIFFERENCES, *found.notes] if is_crontab and outcome.steps else []
        _section("What differs from cron:", differences)
        settings = read.settings if isinstance(read, TomlFile) else {}
        unused: list[str] = [
            key for key in ("database", "name", "durability", "app") if key in settings
        ]
        if unused and paths.absolute(file) != context.target.toml_file:
            _section("These settings count only when the file is run with -A:", unused)
        _section("On this machine:", [*map(str, checks.lacking(read)), *_other_users(found)])
        _section(
            f"{'Removed, since' if prune and not dry_run else '--prune removes these, since'} they "
            "came from this file and are no longer in it:",
            outcome.stale,
        )
        _summary(context, outcome, dry_run)
        if not dry_run:
            words = [file, *["--system"] * system, *["--user", user] * bool(user)]
            pipe = "crontab -l | " * (
                is_crontab and file == STANDARD_INPUT and not (user or system)
            )
            again = pipe + context.command("import", *words, "--on")
            _next_steps(context, outcome, is_crontab, again)


def _preview(context: Context, work: "Import") -> "Outcome":
    try:
        return work.preview(context.database())
    except DatabaseUnavailable:
        raise
    except DatabaseError:  # there is no database yet
        return work.preview(None)


def _text(command: str | list[str]) -> str:
    from shlex import join

    return printable(command if isinstance(command, str) else join(command))


def _record(step: "Step") -> dict[str, Any]:
    from fusee.timing.durations import format_duration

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
    if lines:
        more = [f"... and {len(lines) - 50:,} more"] * (len(lines) > 50)
        output.say("\n- ".join([f"\n{heading}", *lines[:50], *more]))


def _other_users(found: "Commands") -> list[str]:
    from fusee.system.processes.accounts import own_name

    users = {one.task.options.get("user") for one in found.commands} - {None, own_name()}
    names = ", ".join(sorted(map(str, users)))
    return [f"The jobs of {names} fail unless root, or that user, runs the node."] * bool(users)


def _summary(context: Context, outcome: "Outcome", dry_run: bool) -> None:
    counts = Counter(step.action for step in outcome.steps)
    counts["switched on"] = sum(step.switches_on for step in outcome.steps)
    told = ", ".join(f"{count} {action}" for action, count in counts.items() if count) or "nothing"
    output.say()
    if dry_run:
        return output.say(f"A dry run, so nothing was stored: {told}.")
    context.changed(f"Imported: {told}")
    if outcome.steps and not context.database().dialect.is_private():
        output.warn(
            "Others can write to this database, so only a node started with "
            "--allow-stored-commands runs these commands."
        )


def _next_steps(context: Context, outcome: "Outcome", is_crontab: bool, switch_on: str) -> None:
    waiting = any(
        step.enabled is False and not step.switches_on and opts.get(step.command.options, "enabled")
        for step in outcome.steps
    )
    if waiting and is_crontab:
        steps = [
            f"Start a node: `{context.prefix} run`, or for good `{context.prefix} daemon install`.",
            f"Try a job: `{context.command('trigger', outcome.steps[0].command.task.name)}`.",
            f"Switch them all on: `{switch_on}`, or one at a time with `{context.prefix} on NAME`.",
            "Take those lines out of cron at once (`crontab -e`), or both will run them.",
        ]
        _section("They are OFF. To cut over:", steps)
    elif waiting:
        output.say(f"Switch them on with `{switch_on}`, or with `{context.prefix} on NAME`.")
    elif is_crontab and any(step.status == "ON" for step in outcome.steps):
        output.say("Take these lines out of cron now (`crontab -e`), or both will run them.")


@click.command()
@pass_context
def export(context: Context) -> None:
    """Print the commands and their schedules as TOML.

    The text holds their variables and alert URLs, so keep it as private as those are.
    """
    from fusee.admin.operations import exporting

    text, left_out = exporting.export(context.database(), context.target.declarations)
    click.echo(text.encode(), nl=False)
    for sentence in left_out:
        output.warn(sentence)


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@_system
@click.option("--syntax-only", is_flag=True, help="Do not look for programs, folders and users.")
@output.json_option
@pass_context
def check(
    context: Context, files: tuple[str, ...], system: bool, syntax_only: bool, as_json: bool
) -> int:
    """List every problem of a TOML file, a crontab or a Python app.

    Without a file, it checks the app. No job runs, and no database is opened.
    """
    from fusee.config import checks
    from fusee.config.sources import source_from

    if not (named := files or (context.target.app,)) or named[0] is None:
        raise UsageError("There is nothing to check; name a TOML file, a crontab or a Python app.")
    problems, verdicts = [], []
    for name in map(str, named):
        if name.lower().endswith(".py") or not (files or context.target.toml_file):
            declared, found = checks.check_app(source_from(name, os.getcwd()), not syntax_only)
        else:
            declared, found = checks.check_file(name, system, not syntax_only)
        problems += found
        timed = len(declared.schedules)
        fine = (
            f"is fine: {_count(timed, 'schedule')}, {_count(len(declared.tasks) - timed, 'task')}"
        )
        verdict = f"has {_count(len(found), 'problem')}" if found else fine
        verdicts += [*map(str, found), f"{name} {verdict}."]
    if as_json:
        output.print_json([asdict(problem) for problem in problems])
    else:
        output.say("\n".join(verdicts))
    return int(bool(problems))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
