"""`fusee signal`."""

import click

from fusee.admin.operations import signals
from fusee.cli import output
from fusee.cli.commands.jobs.enqueue import read_input
from fusee.cli.context import Context, pass_context
from fusee.model.text.cleaning import counted


@click.command()
@click.argument("name")
@click.argument("value", metavar="[JSON]", default="null")
@output.json_option
@pass_context
def signal(context: Context, /, name: str, value: str, as_json: bool) -> None:
    """Send a signal to the jobs that wait for it.

    \b
      fusee signal approved:7 '{"by": "ada"}'

    Each job that has been enqueued so far gets it, also if it comes to its wait only later. JSON is
    the signal's value, and - reads it from standard input.
    """
    sent = signals.send(context.database(), name, read_input() if value == "-" else value)
    if sent["waiting"]:
        what = f"Sent {name} to {counted(sent['waiting'], 'waiting job')}"
    else:
        what = f"No job waits for {name} yet; kept it for those that have been enqueued"
    context.changed(what, sent if as_json else None)
