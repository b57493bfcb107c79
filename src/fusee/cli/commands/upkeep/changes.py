"""`fusee changes`."""

import click

from fusee.admin.listings import changes as admin_changes
from fusee.cli import flags, formats, output, tables
from fusee.cli.context import Context, pass_context
from fusee.timing.since import Since

_COLUMNS: tables.Columns = {
    "WHEN": lambda change: formats.relative(change["made"]),
    "WHO": "who",
    "THROUGH": "interface",
    "NAME": "subject",
    "WHAT": lambda change: formats.shorten(change["detail"]),
}


@click.command()
@click.argument("name", required=False)
@click.option("-n", "--limit", metavar="N", type=click.IntRange(1), default=50, help="Default: 50.")
@flags.since("Only the changes since then.")
@output.json_option
@pass_context
def changes(
    context: Context, name: str | None, limit: int, since: Since | None, as_json: bool
) -> None:
    """List who changed what, newest first. NAME is a task or a schedule."""
    found = admin_changes.listed(context.database(), limit, name, since=since)
    tables.listing(found, _COLUMNS, as_json=as_json, empty="No change is on record.")
