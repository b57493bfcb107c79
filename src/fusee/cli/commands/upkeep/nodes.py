"""`fusee nodes`."""

import click

from fusee.admin.listings import nodes as admin_nodes
from fusee.admin.listings.records import Record
from fusee.cli import formats, output, tables
from fusee.cli.context import Context, pass_context


def _state(node: Record) -> str:
    if not node["alive"]:
        return "dead"
    return "retiring" if node["retiring"] else "alive"


_COLUMNS: tables.Columns = {
    "ID": "id",
    "STATE": _state,
    "HOST": "host",
    "LABELS": lambda node: ",".join(node["labels"]) or None,
    "PID": "pid",
    "STARTED": lambda node: formats.relative(node["started"]),
    "SEEN": lambda node: formats.relative(node["seen"]),
    "RUNNING": "running",
    "WORKERS": "workers",
    "QUEUES": lambda node: ",".join(node["queues"] or ["all"]),
}


@click.command()
@output.json_option
@pass_context
def nodes(context: Context, as_json: bool) -> None:
    """List the running daemons."""
    empty = f"No node is alive. Start one with `{context.command('run')}`."
    tables.listing(admin_nodes.listed(context.database()), _COLUMNS, as_json=as_json, empty=empty)
