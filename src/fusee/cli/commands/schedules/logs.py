"""`fusee logs`: what jobs have printed."""

import click

from fusee.admin.explain import why
from fusee.admin.listings.logs import Reader
from fusee.cli import flags, output
from fusee.cli.context import Context, pass_context
from fusee.cli.following import Printer
from fusee.timing.since import Since

_MOST_RUNS = 10_000


@click.command()
@click.argument("subject", metavar="NAME-OR-ID")
@click.option(
    "-f", "--follow", is_flag=True, help="Keep printing: a job until it ends, a name until Ctrl-C."
)
@click.option(
    "-n",
    "--runs",
    metavar="N",
    type=click.IntRange(1, _MOST_RUNS),
    help="For a name: its last N runs. Default: 1, or all since --since.",
)
@click.option("--host", metavar="NAME", help="Only what ran on this host.")
@flags.since("Only what has run since then.")
@pass_context
def logs(
    context: Context,
    subject: str,
    follow: bool,
    runs: int | None,
    host: str | None,
    since: Since | None,
) -> None:
    """Print the output of a job, or of a schedule's or task's last run.

    A pipe or a file gets the very bytes that the job wrote, and nothing else: the lines about
    each attempt go to standard error. On a terminal, control characters are spelt out.
    """
    database = context.database()
    found = why.subject_of(database, subject, context.target.declarations)
    runs = runs or (_MOST_RUNS if since else 1)
    reader, printer = Reader(database, found, runs, host, since), Printer()
    for piece in reader.read():
        printer.print(piece)
    if printer.attempt is None:
        problem = (
            f"Job {found} has not started"
            if isinstance(found, int)
            else f"{found} has no run in the history"
        )
        problem += f" on {host}" if host else ""
        problem += " in that period" if since else ""
        output.warn(f"{problem}; `{context.command('why', found)}` says why.")
    while follow and not reader.finished:
        printer.print_more(reader)
    printer.end_line()
