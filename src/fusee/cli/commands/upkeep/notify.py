"""`fusee notify test`."""

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context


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
    for shown, error in send_tests(context.target, targets, allow_stored=allow_stored_commands):
        if error is None:
            output.say(f"{shown}: sent")
        else:
            output.say(f"{shown}: FAILED: {error}")
            failed = True
    return 1 if failed else 0
