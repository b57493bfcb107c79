"""`fusee failures`."""

import click

from fusee.admin.listings import failures as admin_failures
from fusee.cli import formats, output, tables
from fusee.cli.context import Context, pass_context

_COLUMNS: tables.Columns = {
    "TASK": "task",
    "FAILED": "failed",
    "RETRYING": "retrying",
    "FIRST": lambda group: formats.relative(group["first_seen"]),
    "LAST": lambda group: formats.relative(group["last_seen"]),
    "JOB": "job",
    "CAUSE": lambda group: formats.shorten(group["cause"]),
}


@click.command()
@click.option("--task", metavar="NAME", help="Of this task or schedule.")
@output.json_option
@pass_context
def failures(context: Context, task: str | None, as_json: bool) -> None:
    """List failures by their cause.

    `fusee retry --like JOB` retries all the failed jobs of a row, and `fusee cancel --retrying
    --like JOB` gives up on those that are being retried.
    """
    groups, is_partial = admin_failures.listed(context.database(), task)
    tables.listing(groups, _COLUMNS, as_json=as_json, empty="No job has failed.")
    if is_partial:
        output.warn("These are only the latest failures; --task narrows them down.")
