"""`fusee locks`: lists the locks that are held."""

import click

from fusee.admin.listings import locks as held
from fusee.cli import formats, output, tables
from fusee.cli.context import Context, pass_context
from fusee.cli.lock_cluster import names_database
from fusee.errors import FuseeError


@click.command()
@output.json_option
@pass_context
def locks(context: Context, as_json: bool) -> int:
    """List the locks held on this machine, and in a named database."""
    found = held.local()
    code = 0
    try:
        if names_database(context.target):
            found += held.cluster(context.database())
    except FuseeError as error:
        output.warn(f"Only this machine's locks are listed: {error}")
        code = 1
    columns: tables.Columns = {
        "NAME": "name",
        "PID": "pid",
        "HOST": "host",
        "SINCE": lambda lock: formats.relative(lock["since"]),
        "CLUSTER TOKEN": "token",
        "COMMAND": "command",
    }
    tables.listing(found, columns, as_json=as_json, empty="No lock is held.")
    return code
