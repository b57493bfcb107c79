"""Prints jobs' output as it comes."""

import codecs
import sys
import time

import click

from fusee.admin.listings.logs import Piece, Reader
from fusee.admin.listings.records import iso
from fusee.cli import formats, output
from fusee.errors import DatabaseUnavailable
from fusee.model.jobs.outcome import AGAIN
from fusee.model.text.cleaning import first_line, printable

_POLL_SECONDS = 0.2  # Nodes store the output of running jobs this often.


class Printer:
    def __init__(self, *, quiet: bool = False) -> None:
        """If `quiet`, it leaves standard output to something else."""
        self._quiet = quiet
        self.attempt: tuple[int, int] | None = None
        self._terminal = sys.stdout.isatty()
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
        self._line_is_open = False

    def print_more(self, reader: Reader) -> None:
        """Waits a moment, and prints what is new. A database that is away is waited for."""
        time.sleep(_POLL_SECONDS)
        try:
            for piece in reader.read():
                self.print(piece)
        except DatabaseUnavailable as error:
            self.note(str(error))
            time.sleep(2)

    def print(self, piece: Piece) -> None:
        attempt = piece.attempt
        if self.attempt != (piece.job, attempt.number):
            self.attempt = piece.job, attempt.number
            started = formats.moment(iso(attempt.started))
            where = f" on {attempt.host}" if attempt.host else ""
            step = f"step {piece.step}: " if piece.step else ""
            self.note(f"{step}job {piece.job}, attempt {attempt.number}, started {started}{where}")
        if self._terminal and not self._quiet:
            text = self._decode(piece.data, final=attempt.outcome is not None)
            click.echo(output.safe(text), nl=False)
            if text:
                self._line_is_open = not text.endswith("\n")
        elif not self._quiet:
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
