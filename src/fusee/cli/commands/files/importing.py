"""`fusee import`: stores the jobs of files, and says how to move over from cron."""

import contextlib
import os
import shlex
import sys
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from fusee.cli import flags, formats, output, tables
from fusee.cli.context import Context, pass_context
from fusee.config.files import STANDARD_INPUT, source_name
from fusee.errors import DatabaseError, DatabaseUnavailable, UsageError
from fusee.model import options as opts
from fusee.model.text import paths
from fusee.model.text.cleaning import printable
from fusee.timing.durations import format_duration

if TYPE_CHECKING:
    from fusee.admin.operations.importing import Import, Outcome, Source, Step
    from fusee.admin.operations.ownership import Owner
    from fusee.config.commands import Commands
    from fusee.config.toml.toml_file import TomlFile

_MAX_SECTION_LINES = 50
_NOT_IMPORTED: list[str] = [
    "database",
    "name",
    "durability",
    "app",
    "report_mail",
    "report_at",
    "smtp",
]
_COLUMNS: dict[str, Any] = {
    "LINE": "line",
    "NAME": "name",
    "IMPORT": "action",
    "STATUS": "status",
    "WHEN": "when",
    "HOSTS": lambda record: ",".join(record["hosts"] or ()) or None,
    "USER": "user",
    "COMMAND": lambda record: formats.shorten(_text(record["command"] or "a pipeline"), 60),
}
_DIFFERENCES = (
    "A job does not start while its last run, or a line with the same command, is still running.",
    "Output and failures are kept for `fusee logs` and `fusee why`. Output is mailed only where "
    "the crontab sets MAILTO.",
    "Variables that PAM adds for cron, such as those in /etc/environment, are not set.",
)


@click.command("import")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@flags.system_crontab
@click.option("--user", metavar="NAME", help="Whose crontab it is, if not your own.")
@flags.flag(
    "hosts",
    "NAME",
    "Where the jobs run. Repeatable. Default: on a server's database, this host.",
    multiple=True,
)
@flags.any_host
@click.option("--on", is_flag=True, help="Switch them on, except where an operator has switched.")
@click.option(
    "--prune", is_flag=True, help="Remove what this host imported from here and is now gone."
)
@click.option("--dry-run", is_flag=True, help="Show what would happen, and store nothing.")
@output.json_option
@pass_context
def import_(
    context: Context, /, on: bool, prune: bool, dry_run: bool, as_json: bool, **given: Any
) -> None:
    """Store the jobs of crontabs, a folder of crontabs or TOML files, switched off.

    \b
      crontab -l | fusee import -
      fusee import /etc/crontab /etc/cron.d --dry-run
    """
    from fusee.admin.operations.importing import Import, Source
    from fusee.admin.operations.ownership import owner_of
    from fusee.config import checks
    from fusee.config.crontab import folders
    from fusee.config.toml.toml_file import TomlFile

    request = _Request(**given)
    chosen = folders.select(request.paths)
    files = _read(request, chosen.files)
    sources = []
    for path, file in files.items():
        is_crontab = not isinstance(file, TomlFile)
        identity = request.identity(path, is_crontab=is_crontab)
        sources.append(Source(checks.commands_of(file), identity, is_crontab))
    if prune and not any(source.found.commands or source.found.pipelines for source in sources):
        # This is what a failed `crontab -l` gives.
        named = ", ".join(map(source_name, request.paths))
        raise UsageError(
            f"{named} has no jobs, so --prune would remove them all; use `fusee remove`."
        )
    database = context.database(create=not dry_run)
    owner = owner_of(database, request.hosts, any_host=request.any_host)
    work = Import(sources, list(map(os.path.realpath, chosen.folders)), owner, switch_on=on)
    outcome = _preview(context, work) if dry_run else work.apply(database, prune=prune)
    tables.listing(
        [_record(step) for step in outcome.steps],
        _COLUMNS if len(files) == 1 and not chosen.folders else {"FILE": "file"} | _COLUMNS,
        as_json=as_json,
        empty="It has no jobs.",
    )
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        _section("Skipped, as cron skips them:", list(map(str, chosen.skipped)))
        for path, file in files.items():
            if isinstance(file, TomlFile):
                _report_unused_settings(context, path, file.settings)
        _report_differences(outcome, sources)
        missing = [str(one) for file in files.values() for one in checks.missing_on_machine(file)]
        _section("On this machine:", missing + _other_users(outcome))
        removal = "Removed" if prune and not dry_run else "--prune removes these"
        origin = "this file and are no longer in it"
        if len(files) > 1 or chosen.folders:
            origin = "these files and are no longer in them"
        _section(f"{removal}, since they came from {origin}:", outcome.stale)
        _section("These give way to the same lines with their new times:", outcome.retimed)
        _section(
            "Left alone, since they may have come from another host (`fusee remove` removes one):",
            outcome.spared,
        )
        _section(
            "The file has changed these too, and replaces what `fusee edit` gave them:",
            [
                f"{step.name}: {', '.join(step.replaced_edits)}"
                for step in outcome.steps
                if step.replaced_edits
            ],
        )
        _report_shared(outcome, owner)
        _summary(context, outcome, dry_run=dry_run)
        if not dry_run:
            _next_steps(context, outcome, request)


class _Request(NamedTuple):
    """What is imported, and how it is read and placed."""

    paths: tuple[str, ...]
    system: bool
    user: str | None
    hosts: tuple[str, ...]
    any_host: bool

    def identity(self, path: str, *, is_crontab: bool) -> str:
        """Stored with each command, so that --prune touches only what came from this source."""
        from fusee.system.processes.accounts import own_name

        if path not in self.paths:  # If it is a link, its place in the folder counts.
            folder, name = os.path.split(path)
            return os.path.join(os.path.realpath(folder), name)
        if path != STANDARD_INPUT:
            return os.path.realpath(path)
        user = self.user or own_name()
        if not is_crontab:
            return f"TOML input of {user}"
        return f"system input of {user}" if self.system else f"input of {user}"

    def switch_on_command(self, context: Context, *, is_crontab: bool) -> str:
        words = list(self.paths)
        if self.system:
            words.append("--system")
        if self.user:
            words += ["--user", self.user]
        if self.hosts:
            words += ["--hosts", ",".join(self.hosts)]
        if self.any_host:
            words.append("--any-host")
        command = context.command("import", *words, "--on")
        is_own_crontab = is_crontab and not (self.user or self.system)
        if is_own_crontab and STANDARD_INPUT in self.paths:
            return f"crontab -l | {command}"
        return command


def _read(request: _Request, paths: list[str]) -> "dict[str, Commands | TomlFile]":
    from fusee.config import checks
    from fusee.config.problems import refuse

    names: Counter[str] = Counter()
    files = {
        path: checks.read(path, system=request.system, user=request.user, names=names)
        for path in paths
    }
    try:
        refuse(one for file in files.values() for one in checks.commands_of(file).problems)
    except UsageError as error:
        raise UsageError(f"{error}\nNothing was imported.") from None
    return files


def _report_differences(outcome: "Outcome", sources: "list[Source]") -> None:
    if not any(step.source.is_crontab for step in outcome.steps):
        return
    notes = [
        f"{printable(source.found.source)}: {note}" if len(sources) > 1 else note
        for source in sources
        for note in source.found.notes
    ]
    _section("What differs from cron:", [*_DIFFERENCES, *notes])


def _report_shared(outcome: "Outcome", owner: "Owner") -> None:
    """Such are the commands that Fusee 0.1 stored, or that were copied from a SQLite file."""
    if owner.is_one_of_several and owner.stated is None:
        _section(
            f"These go on running on any host (--hosts {owner.host} ties them to this one):",
            [
                step.name
                for step in outcome.steps
                if not {"hosts", "each_host"} & step.options.keys()
            ],
        )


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
    options = step.options
    cron = "@reboot" if options.get("reboot") else options.get("cron")
    every = f"every {format_duration(options['every'])}" if "every" in options else None
    return {
        "name": step.name,
        "file": step.source.found.source,
        "line": step.command.line,
        "action": step.action,
        "status": step.status,
        "when": cron or every or "when triggered",
        "cron": cron,
        **{key: options.get(key) for key in ("every", "timezone", "command", "user", "cwd")},
        "hosts": options.get("hosts"),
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


def _other_users(outcome: "Outcome") -> list[str]:
    from fusee.system.processes.accounts import own_name

    users = {step.options.get("user") for step in outcome.steps} - {None, own_name()}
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


def _next_steps(context: Context, outcome: "Outcome", request: _Request) -> None:
    is_crontab = any(step.source.is_crontab for step in outcome.steps)
    waiting = any(map(_waits_to_be_switched_on, outcome.steps))
    switch_on = request.switch_on_command(context, is_crontab=is_crontab)
    if waiting and is_crontab:
        steps = [
            f"Start a node: `{context.prefix} run`, or for good `{context.prefix} daemon install`.",
            f"Try a job: `{context.command('trigger', outcome.steps[0].name)}`.",
            f"Switch them all on: `{switch_on}`, or one at a time with `{context.prefix} on NAME`.",
            "Take those lines out of cron at once (`crontab -e`), or both will run them.",
        ]
        _section("They are OFF. To cut over:", steps)
    elif waiting:
        output.say(f"Switch them on with `{switch_on}`, or with `{context.prefix} on NAME`.")
    elif is_crontab and any(step.status == "ON" for step in outcome.steps):
        output.say("Take these lines out of cron now (`crontab -e`), or both will run them.")
