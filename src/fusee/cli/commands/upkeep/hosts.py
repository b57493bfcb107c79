"""`fusee hosts`."""

import click

from fusee.admin.listings import hosts as admin_hosts
from fusee.admin.listings.records import Record
from fusee.cli import formats, output, tables
from fusee.cli.context import Context, pass_context
from fusee.model.text.cleaning import counted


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


@hosts.command()
@click.argument("old")
@click.argument("new")
@pass_context
def rename(context: Context, old: str, new: str) -> None:
    """Give a host's work to its new name, or to the host that replaces it.

    NEW also answers to OLD from now on, so files and code that name OLD go on working.
    """
    from fusee.admin.operations import host_changes

    done = host_changes.rename(context.database(), old, new)
    commands = counted(len(done["moved"]), "stored command")
    context.changed(f"{done['host']} now has the work of {old}, with {commands}")


@hosts.command()
@click.argument("name")
@click.option("--remove", is_flag=True, help="Remove its stored commands too.")
@pass_context
def retire(context: Context, name: str, remove: bool) -> None:
    """Forget a host that has gone for good.

    The schedules that only it could run are switched off, and their waiting jobs are cancelled.
    The history stays.
    """
    from fusee.admin.operations import host_changes

    done = host_changes.retire(context.database(), name, remove=remove)
    context.changed(f"Retired the host {done['host']}")
    output.fields(
        {
            "Switched off": "\n".join(done["switched_off"]) or None,
            "Removed": "\n".join(done["removed"]) or None,
            "Cancelled": counted(done["cancelled"], "job") if done["cancelled"] else None,
        }
    )
