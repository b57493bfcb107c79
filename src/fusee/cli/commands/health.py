"""`fusee health`, `metrics`, `notify test` and `backup`."""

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
    return int(not found.ok)


@click.command()
@pass_context
def metrics(context: Context) -> None:
    """Print metrics in Prometheus's text format."""
    from fusee.contrib.metrics import render

    click.echo(render(context.database()).encode(), nl=False)


@click.group()
def notify() -> None:
    """Try the alert targets."""


@notify.command("test")
@click.argument("targets", nargs=-1)
@click.option("--allow-stored-commands", is_flag=True, help="Trust what only the database names.")
@pass_context
def test(context: Context, targets: tuple[str, ...], allow_stored_commands: bool) -> int:
    """Send a test alert to each of the app's targets, or to those given."""
    from fusee.admin.operations.notify import send_tests

    failed = False
    for shown, error in send_tests(context.target, targets, allow_stored_commands):
        output.say(f"{shown}: {f'FAILED: {error}' if error else 'sent'}")
        failed |= error is not None
    return int(failed)


@click.command()
@click.argument("path")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@pass_context
def backup(context: Context, path: str, force: bool) -> None:
    """Copy a SQLite database safely, while nodes run."""
    from fusee.admin.operations.backup import backup

    database = context.database()
    size = backup(database, path, force)
    output.say(f"Copied {database.shown} to {path} ({size / 1e6:,.1f} MB).")
