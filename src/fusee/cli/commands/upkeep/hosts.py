"""`fusee hosts`."""

import click

from fusee.admin.listings import hosts as admin_hosts
from fusee.admin.listings.records import Record
from fusee.cli import formats, output, tables
from fusee.cli.context import Context, pass_context


def _details(host: Record) -> list[str] | None:
    lines = [f"formerly {name}" for name in host["former_names"]]
    if host["maintenance"]:
        lines.append(f"in maintenance {formats.period(host['maintenance'])}")
    if host["running_jobs"]:
        tasks = dict.fromkeys(job["task"] for job in host["running_jobs"])
        lines.append(formats.shorten(f"running {', '.join(tasks)}") or "")
    return lines or None


_COLUMNS: tables.Columns = {
    "HOST": "name",
    "STATE": "state",
    "LABELS": lambda host: ",".join(host["labels"]) or None,
    "NODES": lambda host: len(host["nodes"]),
    "SEEN": lambda host: formats.relative(host["seen"]) or "never",
    "SCHEDULES": lambda host: len(host["schedules"]),
    "READY": "ready",
    "RUNNING": "running",
    "DETAILS": _details,
}


@click.group(invoke_without_command=True)
@output.json_option
@pass_context
def hosts(context: Context, as_json: bool) -> None:
    """List the hosts, or rename or retire one.

    SCHEDULES and READY count only what is placed on a host, and not what may run anywhere.
    """
    if click.get_current_context().invoked_subcommand is None:
        empty = f"No host has a node. Start one with `{context.command('run')}`."
        found = admin_hosts.listed(context.database())
        tables.listing(found, _COLUMNS, as_json=as_json, empty=empty)
