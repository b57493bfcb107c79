"""`fusee status`."""

import json
import shlex
import sys
import time
from typing import Any, NoReturn

import click

from fusee.admin.listings import hosts, nodes, schedules
from fusee.admin.listings.records import Record
from fusee.cli import formats, output, tables
from fusee.cli.context import Context, pass_context
from fusee.errors import DatabaseUnavailable, NotFound, UsageError, suggest
from fusee.model import options as opts
from fusee.store.catalog import DATA
from fusee.timing.durations import format_duration

_REFRESH_SECONDS = 1.0
_MOST_DATA = 100  # data schedules in a table, of which there may be one for each user
_SHOWN_IN_OTHER_FIELDS = (*opts.RULE, "description", "enabled", "reboot")
_EMPTY = "There are no schedules. `fusee add` stores one, and `fusee import` reads a crontab."


def _next_run(found: Record) -> str:
    when = formats.relative(found["next_run"]) or "-"
    return when.replace("ago", "late")


def _details(found: Record) -> list[str]:
    beat = formats.heartbeat(found)
    lines = (found["description"], found["rule"], beat and f"heartbeat {beat}", found["reason"])
    return [formats.shorten(line, 160) or "" for line in lines if line]


_COLUMNS: tables.Columns = {
    "NAME": "name",
    "STATUS": "status",
    "HOSTS": lambda found: ",".join(found["hosts"] or ()) or None,
    "NEXT RUN": _next_run,
    "LAST START": lambda found: formats.relative(found["last_run"]) or "-",
    "CHANGED": lambda found: formats.relative(found["changed"]),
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
        if sys.stdout.isatty():
            _watch_on_terminal(context, names)
        else:
            _watch_on_pipe(context, names)
    records = _records(context, names, whole=as_json)
    if names and not as_json:
        for index, found in enumerate(records):
            if index > 0:
                output.say()
            _show(found)
    else:
        tables.listing(records, _COLUMNS, as_json=as_json, empty=_EMPTY)
        if not as_json and sum(found["origin"] == DATA for found in records) == _MOST_DATA:
            output.say(
                f"Of the data schedules, only {_MOST_DATA} are shown. --json gives them all."
            )
    if records and not as_json and (warning := _warning(context)):
        output.warn(f"\n{warning}")


def _records(context: Context, names: tuple[str, ...], *, whole: bool = False) -> list[Record]:
    database, declared = context.database(), context.target.declarations
    if declared.schedules and not context.has_database():
        records = sorted(map(schedules.unstored, declared.schedules), key=lambda one: one["name"])
    elif names and all(schedules.exists(database, name) for name in names):
        return [schedules.get(database, name) for name in names]
    else:
        most_data = 1 << 62 if whole or names else _MOST_DATA
        records = [
            *schedules.listed(database, declared, most_data=most_data),
            *schedules.manual(database, declared),
        ]
    by_name = {found["name"]: found for found in records}
    for name in names:
        if name not in by_name:
            hint = suggest(name, list(by_name)) or " `fusee status` lists them."
            raise NotFound(f"There is no schedule {name!r} in {database.shown}.{hint}")
    return [by_name[name] for name in names] if names else records


def _warning(context: Context) -> str | None:
    if context.has_database() and nodes.alive(context.database()):
        lines = [
            f"In maintenance {formats.period(period)}: {period['host'] or 'every host'}."
            for period in hosts.in_maintenance(context.database())
        ]
        return "\n".join(lines) or None
    return f"No node is alive, so nothing runs. Start one with `{context.command('run')}`."


def _show(found: Record) -> None:
    command = found.get("command")
    option_lines = [
        f"{name.replace('_', '-')} {_value(name, value)}"
        for name, value in found.get("options", {}).items()
        if name not in _SHOWN_IN_OTHER_FIELDS
    ]
    output.fields(
        {
            "Name": found["name"],
            "Status": found["status"],
            "Reason": found["reason"],
            "Description": found["description"],
            "Rule": found["rule"],
            "Task": found["task"] if found["origin"] == DATA else None,
            "Arguments": json.dumps(found["args"], ensure_ascii=False) if "args" in found else None,
            "Command": shlex.join(command) if isinstance(command, list) else command,
            "Next run": formats.moment(found["next_run"]),
            "Last start": formats.moment(found["last_run"]),
            "Last success": formats.moment(found["last_success"]),
            "Last job": found["job"] or found["last_job"],
            "Heartbeat": formats.heartbeat(found),
            "Changed": formats.moment(found["changed"]),
            "Options": "\n".join(option_lines) or None,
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


def _watch_on_pipe(context: Context, names: tuple[str, ...]) -> NoReturn:
    """Prints the table again at each change."""
    records = _records(context, names)
    printed = None
    while True:
        if records != printed:
            tables.listing(records, _COLUMNS, as_json=False, empty=_EMPTY)
            output.say()
            printed = records
        records, _ = _refresh(context, names, records)


def _watch_on_terminal(context: Context, names: tuple[str, ...]) -> NoReturn:
    """Redraws one screen."""
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    records = _records(context, names)
    warning = _warning(context)
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            width, height = live.console.size
            title = f"{time.strftime('%H:%M:%S')}  {warning or context.database().shown}\n"
            table = tables.rich_table(records[:height], _COLUMNS, width) if records else _EMPTY
            live.update(Group(Text(output.safe(title)), table), refresh=True)
            records, warning = _refresh(context, names, records)


def _refresh(
    context: Context, names: tuple[str, ...], old: list[Record]
) -> tuple[list[Record], str | None]:
    time.sleep(_REFRESH_SECONDS)
    try:
        return _records(context, names), _warning(context)
    except DatabaseUnavailable as error:
        return old, str(error)
