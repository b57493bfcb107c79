"""`fusee migrate`: sets up or upgrades the tables, or copies a SQLite store to a server."""

import os

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError


@click.command()
@click.option("--to", metavar="URL", help="Copy this SQLite store into an empty server database.")
@click.option("--reopen", is_flag=True, help="Go back to a SQLite store that --to has closed.")
@pass_context
def migrate(context: Context, to: str | None, reopen: bool) -> None:
    """Set up or upgrade the tables, or copy them to a server.

    \b
      fusee --db postgresql://fusee@db/shop migrate
      fusee --db shop.db migrate --to postgresql://fusee@db/shop
    """
    from fusee.store.db import migrations

    if reopen:
        if to:
            raise UsageError("Both --to and --reopen were given; give one of them.")
        _reopen(context)
        return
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
        "The file is closed now, so give every node and producer the new URL."
    )


def _reopen(context: Context) -> None:
    from fusee.admin.operations import moving

    database = context.target.database()
    if moving.reopen(database):
        output.say(
            f"{database.shown} is open again, as it was when it was copied. Before you start a "
            "node, cancel those of its jobs that have run on the server since."
        )
    else:
        output.say(f"{database.shown} was not closed, so nothing has changed.")
