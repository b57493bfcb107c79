"""`fusee logs`: what jobs have printed."""

import codecs
import sys
import time

import click

from fusee.admin.explain import why
from fusee.admin.listings.logs import Piece, Reader
from fusee.admin.listings.records import iso
from fusee.cli import formats, output
from fusee.cli.context import Context, pass_context
from fusee.errors import DatabaseUnavailable
from fusee.model.jobs.outcome import AGAIN
from fusee.model.text.cleaning import first_line, printable

_POLL_SECONDS = 0.2  # Nodes store the output of running jobs this often.


@click.command()
@click.argument("subject", metavar="NAME-OR-ID")
@click.option(
    "-f", "--follow", is_flag=True, help="Keep printing: a job until it ends, a name until Ctrl-C."
)
@click.option(
    "-n",
    "--runs",
    metavar="N",
    type=click.IntRange(1, 10_000),
    default=1,
    help="For a name: its last N runs. Default: 1.",
)
@click.option("--host", metavar="NAME", help="Only what ran on this host.")
@pass_context
def logs(context: Context, subject: str, follow: bool, runs: int, host: str | None) -> None:
    """Print the output of a job, or of a schedule's or task's last run.

    A pipe or a file gets the very bytes that the job wrote, and nothing else: the lines about
    each attempt go to standard error. On a terminal, control characters are spelt out.
    """
    database = context.database()
    found = why.subject_of(database, subject, context.target.declarations)
    reader, printer = Reader(database, found, runs, host), _Printer()
    for piece in reader.read():
        printer.print(piece)
    if printer.attempt is None:
        problem = (
            f"Job {found} has not started"
            if isinstance(found, int)
            else f"{found} has no run in the history"
        )
        problem += f" on {host}" if host else ""
        output.warn(f"{problem}; `{context.command('why', found)}` says why.")
    while follow and not reader.finished:
        time.sleep(_POLL_SECONDS)
        try:
            for piece in reader.read():
                printer.print(piece)
        except DatabaseUnavailable as error:
            printer.note(str(error))
            time.sleep(2)
    printer.end_line()


class _Printer:
    def __init__(self) -> None:
        self.attempt: tuple[int, int] | None = None
        self._terminal = sys.stdout.isatty()
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
        self._line_is_open = False

    def print(self, piece: Piece) -> None:
        attempt = piece.attempt
        if self.attempt != (piece.job, attempt.number):
            self.attempt = piece.job, attempt.number
            started = formats.moment(iso(attempt.started))
            where = f" on {attempt.host}" if attempt.host else ""
            self.note(f"job {piece.job}, attempt {attempt.number}, started {started}{where}")
        if self._terminal:
            text = self._decode(piece.data, final=attempt.outcome is not None)
            click.echo(output.safe(text), nl=False)
            if text:
                self._line_is_open = not text.endswith("\n")
        else:
            click.echo(piece.data, nl=False)
        if attempt.outcome and attempt.outcome != AGAIN:
            error = first_line(attempt.error)
            self.note(f"{attempt.outcome}: {error}" if error else attempt.outcome)

    def note(self, text: str) -> None:
        self.end_line()
        click.secho(f"-- {printable(text)}", err=True, dim=True)

    def end_line(self) -> None:
        if self._line_is_open:
            click.echo()
        self._line_is_open = False
