"""`fusee logs`: what jobs have printed."""

import codecs
import sys
import time

import click

from fusee.admin.explain import why
from fusee.admin.listings.logs import Piece, Reader
from fusee.admin.listings.records import iso
from fusee.cli import output
from fusee.cli.context import Context, pass_context
from fusee.errors import DatabaseUnavailable
from fusee.model.outcome import AGAIN
from fusee.model.text import first_line, printable

_POLL = 0.2  # nodes store running jobs' output this often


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
@pass_context
def logs(context: Context, subject: str, follow: bool, runs: int) -> None:
    """Print the output of a job, or of a schedule's or task's last run.

    A pipe or a file gets the very bytes that the job wrote, and nothing else: the lines about
    each attempt go to standard error. On a terminal, control characters are spelt out.
    """
    database = context.database()
    found = why.subject_of(database, subject, context.target.declarations)
    reader, printer = Reader(database, found, runs), _Printer()
    for piece in reader.read():
        printer.print(piece)
    if printer.attempt is None:
        state = "has not started" if isinstance(found, int) else "has no run in the history"
        name = f"Job {found}" if isinstance(found, int) else found
        output.warn(f"{name} {state}; `{context.command('why', found)}` says why.")
    while follow and not reader.finished:
        time.sleep(_POLL)
        try:
            for piece in reader.read():
                printer.print(piece)
        except DatabaseUnavailable as error:
            printer.tell(str(error))
            time.sleep(2)
    printer.end_line()


class _Printer:
    def __init__(self) -> None:
        self.attempt: tuple[int, int] | None = None
        self._terminal = sys.stdout.isatty()
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
        self._in_line = False

    def print(self, piece: Piece) -> None:
        attempt = piece.attempt
        if self.attempt != (piece.job, attempt.number):
            self.attempt = piece.job, attempt.number
            started = output.moment(iso(attempt.started))
            self.tell(f"job {piece.job}, attempt {attempt.number}, started {started}")
        if self._terminal:
            text = self._decode(piece.data, attempt.outcome is not None)
            click.echo(output.safe(text), nl=False)
            self._in_line = not text.endswith("\n") if text else self._in_line
        else:
            click.echo(piece.data, nl=False)
        if attempt.outcome and attempt.outcome != AGAIN:
            self.tell(": ".join(filter(None, (attempt.outcome, first_line(attempt.error)))))

    def tell(self, text: str) -> None:
        self.end_line()
        click.secho(f"-- {printable(text)}", err=True, dim=True)

    def end_line(self) -> None:
        if self._in_line:
            click.echo()
        self._in_line = False
