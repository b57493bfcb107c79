"""`fusee export`."""

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context


@click.command()
@pass_context
def export(context: Context) -> None:
    """Print the commands and their schedules as TOML.

    The text holds their variables and alert URLs, so keep it as private as those are.
    """
    from fusee.admin.operations import exporting

    text, left_out = exporting.export(context.database(), context.target.declarations)
    click.echo(text.encode(), nl=False)
    for sentence in left_out:
        output.warn(sentence)
