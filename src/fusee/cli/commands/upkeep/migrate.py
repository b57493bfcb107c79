"""`fusee migrate`: sets up or upgrades the tables, or copies a SQLite store to a server."""

import os

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context


@click.command()
@click.option("--to", metavar="URL", help="Copy this SQLite store into an empty server database.")
@pass_context
def migrate(context: Context, to: str | None) -> None:
    """Set up or upgrade the tables, or copy them to a server.

    \b
      fusee --db postgresql://fusee@db/shop migrate
      fusee --db shop.db migrate --to postgresql://fusee@db/shop
    """
    from fusee.store.db import migrations

    database = context.database(create=to is None)
    if to is None:
        version = database.read(migrations.version_of)  # Connecting has brought it up to date.
        output.say(f"{database.shown} is up to date, at schema version {version}.")
        return
    from fusee.admin.operations.moving import copy_store
    from fusee.model.text import addresses

    address = addresses.resolve(to, os.getcwd())
    rows = copy_store(database, address)
    output.say(
        f"Copied {rows['fusee_job']:,} unfinished jobs, {rows['fusee_history']:,} finished jobs "
        f"and {rows['fusee_schedule']:,} schedules from {database.shown} to "
        f"{addresses.without_password(address)}.\n"
        "Give every node and producer the new URL. A node on the old file would run its jobs again."
    )
