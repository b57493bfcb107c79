"""`fusee resources` and `fusee resources set`."""

from typing import Any

import click

from fusee.admin.listings import resources as admin
from fusee.admin.listings.records import Record
from fusee.cli import flags, output, tables
from fusee.cli.context import Context, pass_context

_HOLDERS_SHOWN = 3


def _number(resource: Record, option: str) -> str | None:
    if resource["unknown"]:
        return "not declared" if option == "limit" else None
    value = resource[option]
    if option not in resource["edited"]:
        return None if value is None else str(value)
    declared = resource[f"declared_{option}"]
    note = "set" if declared is None else f"declared {declared}"
    return f"{'none' if value is None else value} ({note})"


def _holders(resource: Record) -> str:
    jobs = [f"{job['job']} {job['task']}" for job in resource["holders"][:_HOLDERS_SHOWN]]
    return ", ".join([*jobs, "..."] if resource["running"] > _HOLDERS_SHOWN else jobs)


_COLUMNS: tables.Columns = {
    "RESOURCE": "name",
    "LIMIT": lambda resource: _number(resource, "limit"),
    "RATE": lambda resource: _number(resource, "rate"),
    "RUNNING": "running",
    "WAITING": "waiting",
    "HELD BY": _holders,
}


@click.group(invoke_without_command=True)
@output.json_option
@pass_context
def resources(context: Context, as_json: bool) -> None:
    """List the limits and rates that tasks share, or change one."""
    if click.get_current_context().invoked_subcommand is None:
        found = admin.listed(context.database(), context.target.declarations)
        tables.listing(found, _COLUMNS, as_json=as_json, empty="No resource is declared or used.")


@resources.command("set")
@click.argument("name")
@flags.flag("limit", "N", "The most jobs to run at once. With 0, none starts.", type=int)
@flags.flag("rate", "COUNT/PERIOD", "The most starts in a period, as 100/m.")
@flags.flag(
    "unset",
    "limit|rate",
    "Lift one of the two.",
    type=click.Choice(["limit", "rate"]),
    multiple=True,
)
@flags.switch("reset", "Go back to what is declared.")
@flags.switch("new", "Make a resource that nothing declares or uses yet.")
@output.json_option
@pass_context
def set_(
    context: Context,
    /,
    name: str,
    unset: tuple[str, ...],
    reset: bool | None,
    new: bool | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Change a resource on all nodes. The change outlasts deploys."""
    resource = admin.change(
        context.database(create=bool(new)),
        name,
        dict.fromkeys(unset) | flags.given(values),
        reset=bool(reset),
        create=bool(new),
        declared=context.target.declarations,
    )
    if as_json:
        output.print_json(resource)
    else:
        limit, rate = (resource[option] for option in ("limit", "rate"))
        numbers = f"limit {'none' if limit is None else limit}, rate {rate or 'none'}"
        context.changed(f"The resource {name} now has {numbers}")
