"""`fusee status` and `fusee why`."""

import shlex
import sys
import time
from typing import Any

import click

from fusee.admin.explain import why as explaining
from fusee.admin.listings import nodes, schedules
from fusee.admin.listings.records import Record
from fusee.cli import output
from fusee.cli.context import Context, pass_context
from fusee.errors import DatabaseUnavailable, NotFound, UsageError, suggest
from fusee.model import options as opts
from fusee.timing.durations import format_duration

_REFRESH = 1.0
_EMPTY = "There are no schedules. `fusee add` stores one, and `fusee import` reads a crontab."


def _heartbeat(found: Record) -> str | None:
    return output.pulse(found["heartbeat"], found["note"], found["progress"])


def _details(found: Record) -> list[str]:
    beat = _heartbeat(found)
    lines = (found["description"], found["rule"], beat and f"heartbeat {beat}", found["reason"])
    return [output.shorten(line, 160) or "" for line in lines if line]


_COLUMNS: output.Columns = {
    "NAME": "name",
    "STATUS": "status",
    "NEXT RUN": lambda found: (output.relative(found["next_run"]) or "-").replace("ago", "late"),
    "LAST START": lambda found: output.relative(found["last_run"]) or "-",
    "CHANGED": lambda found: output.relative(found["changed"]),
    "DETAILS": _details,
}


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@output.json_option
@pass_context
def status(context: Context, names: tuple[str, ...], watch: bool, as_json: bool) -> None:
    """List the schedules, or show all about the named ones."""
    if watch and as_json:
        raise UsageError("--json prints one array, so it cannot go with --watch.")
    if watch:
        _watch(context, names)
    records = _records(context, names)
    if names and not as_json:
        for place, found in enumerate(records):
            if place:
                output.say()
            _show(found)
    else:
        output.listing(records, _COLUMNS, as_json, _EMPTY)
    if records and not as_json and (warning := _warning(context)):
        output.warn(f"\n{warning}")


def _records(context: Context, names: tuple[str, ...]) -> list[Record]:
    database, declared = context.database(), context.target.declarations
    if declared.schedules and not context.has_database():
        records = sorted(map(schedules.unstored, declared.schedules), key=lambda one: one["name"])
    elif names and all(schedules.exists(database, name) for name in names):
        return [schedules.get(database, name) for name in names]
    else:
        records = [*schedules.listed(database, declared), *schedules.manual(database, declared)]
    by_name = {found["name"]: found for found in records}
    for name in (name for name in names if name not in by_name):
        hint = suggest(name, list(by_name)[:2000]) or " `fusee status` lists them."
        raise NotFound(f"There is no schedule {name!r} in {database.shown}.{hint}")
    return [by_name[name] for name in names] or records


def _warning(context: Context) -> str | None:
    if context.has_database() and nodes.alive(context.database()):
        return None
    return f"No node is alive, so nothing runs. Start one with `{context.command('run')}`."


def _show(found: Record) -> None:
    command, hidden = found.get("command"), (*opts.RULE, "description", "enabled", "reboot")
    options = {k: _value(k, v) for k, v in found.get("options", {}).items() if k not in hidden}
    output.fields(
        {
            "Name": found["name"],
            "Status": found["status"],
            "Reason": found["reason"],
            "Description": found["description"],
            "Rule": found["rule"],
            "Command": shlex.join(command) if isinstance(command, list) else command,
            "Next run": output.moment(found["next_run"]),
            "Last start": output.moment(found["last_run"]),
            "Last success": output.moment(found["last_success"]),
            "Last job": found["job"] or found["last_job"],
            "Heartbeat": _heartbeat(found),
            "Changed": output.moment(found["changed"]),
            "Options": "\n".join(f"{k.replace('_', '-')} {v}" for k, v in options.items()) or None,
        }
    )


def _value(name: str, value: Any) -> object:
    if opts.is_duration(name):
        return format_duration(value)
    if name == "retry" and not value["retries"]:
        return 0
    if isinstance(value, dict):
        return ", ".join(f"{key} {one}" for key, one in value.items() if one)
    return ", ".join(value) if isinstance(value, list) else value


def _watch(context: Context, names: tuple[str, ...]) -> None:
    """On a terminal it redraws one screen. To a pipe it prints the table at each change."""
    records = _records(context, names)
    if not sys.stdout.isatty():
        shown = None
        while True:
            if records != shown:
                output.listing(shown := records, _COLUMNS, False, _EMPTY)
                output.say()
            records, _ = _refresh(context, names, records)
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    warning = _warning(context)
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            width, height = live.console.size
            title = f"{time.strftime('%H:%M:%S')}  {warning or context.database().shown}\n"
            table = output.rich_table(records[:height], _COLUMNS, width) if records else _EMPTY
            live.update(Group(Text(output.safe(title)), table), refresh=True)
            records, warning = _refresh(context, names, records)


def _refresh(
    context: Context, names: tuple[str, ...], old: list[Record]
) -> tuple[list[Record], str | None]:
    time.sleep(_REFRESH)
    try:
        return _records(context, names), _warning(context)
    except DatabaseUnavailable as error:
        return old, str(error)


@click.command()
@click.argument("subject", metavar="NAME-OR-ID")
@output.json_option
@pass_context
def why(context: Context, subject: str, as_json: bool) -> None:
    """Say why a schedule, task or job ran or did not, and what holds it."""
    database, declared = context.database(), context.target.declarations
    if not context.has_database() and any(task.name == subject for task in declared.tasks):
        sentences = [
            f"{subject} is declared, but no node has ever run this app: there is no database at "
            f"{database.shown} yet. `{context.command('run')}` starts one."
        ]
    else:
        found = explaining.subject_of(database, subject, declared)
        sentences = explaining.explain(database, found, declared, context.prefix)
    if as_json:
        output.print_json(sentences)
    else:
        output.paragraphs(sentences)
