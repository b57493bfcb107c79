"""`fusee backup`."""

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context


@click.command()
@click.argument("path")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@pass_context
def backup(context: Context, path: str, force: bool) -> None:
    """Copy a SQLite database safely, while nodes run."""
    from fusee.admin.operations.backup import backup

    database = context.target.database(create=False)  # `context.database()` may upgrade it.
    size = backup(database, path, replace=force)
    output.say(f"Copied {database.shown} to {path} ({size / 1e6:,.1f} MB).")
