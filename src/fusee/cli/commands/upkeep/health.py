"""`fusee health` and `fusee metrics`."""

import contextlib
import sys

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError
from fusee.timing.durations import seconds


@click.command()
@click.option("--max-wait", default="5m", metavar="D", help="How long a ready job may wait (5m).")
@click.option("--local", is_flag=True, help="Ask only whether a node here is at work.")
@click.option("--notify", is_flag=True, help="Send one alert if no node is at work.")
@click.option("--allow-stored-commands", is_flag=True, help="Trust what only the database names.")
@output.json_option
@pass_context
def health(
    context: Context,
    max_wait: str,
    local: bool,
    notify: bool,
    allow_stored_commands: bool,
    as_json: bool,
) -> int:
    """Exit 0 if work is getting done, or else 1 with the reasons."""
    from fusee.admin.explain.health import check

    if local and notify:
        raise UsageError("--notify is about the nodes of all machines; leave out --local.")
    found = check(context.database(), seconds(max_wait, "--max-wait"), local=local)
    if as_json:
        output.print_json(found.to_data())
    else:
        output.say(f"{'healthy' if found.ok else 'UNHEALTHY'}: {context.database().shown}")
        for problem in found.problems:
            output.say(f"- {problem.reason}")
        for note in found.notes:
            output.say(f"note: {note}")
    if notify and found.has_reached_database:
        _alert_if_no_node(context, allow_stored=allow_stored_commands, as_json=as_json)
    return 0 if found.ok else 1


def _alert_if_no_node(context: Context, *, allow_stored: bool, as_json: bool) -> None:
    from fusee.admin.operations.notify import alert_if_no_node

    # A callback runs in this process, and what it prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        deliveries = alert_if_no_node(context.target, context.database(), allow_stored=allow_stored)
    for delivery in deliveries:
        result = "sent" if delivery.error is None else f"FAILED: {delivery.error}"
        output.warn(f"The alert to {delivery.target}: {result}")


@click.command()
@pass_context
def metrics(context: Context) -> None:
    """Print metrics in Prometheus's text format."""
    from fusee.contrib.metrics import render

    click.echo(render(context.database()).encode(), nl=False)
