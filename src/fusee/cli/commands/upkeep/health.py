"""`fusee health` and `fusee metrics`."""

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context
from fusee.timing.durations import seconds


@click.command()
@click.option("--max-wait", default="5m", metavar="D", help="How long a ready job may wait (5m).")
@click.option("--local", is_flag=True, help="Ask only whether a node here is at work.")
@output.json_option
@pass_context
def health(context: Context, max_wait: str, local: bool, as_json: bool) -> int:
    """Exit 0 if work is getting done, or else 1 with the reasons."""
    from fusee.admin.explain.health import check

    wait = seconds(max_wait, "--max-wait")
    found = check(context.database(), wait, local)
    if as_json:
        output.print_json(found.to_data())
    else:
        output.say(f"{'healthy' if found.ok else 'UNHEALTHY'}: {context.database().shown}")
        for problem in found.problems:
            output.say(f"- {problem.reason}")
        for note in found.notes:
            output.say(f"note: {note}")
    return 0 if found.ok else 1


@click.command()
@pass_context
def metrics(context: Context) -> None:
    """Print metrics in Prometheus's text format."""
    from fusee.contrib.metrics import render

    click.echo(render(context.database()).encode(), nl=False)
