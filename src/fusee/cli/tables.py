"""Prints records as a table: with colour and wrapping on a terminal, and plain elsewhere."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from fusee.cli import output
from fusee.model.text.cleaning import printable

if TYPE_CHECKING:
    from rich.table import Table

Record = Mapping[str, Any]
# For each heading, the key of its value in a record, or a function of the record.
Columns = Mapping[str, str | Callable[[Any], object]]

_COLOURED_HEADINGS = ("STATE", "STATUS")
_COLOURS = {
    **dict.fromkeys(("ON", "done", "alive"), "green"),
    **dict.fromkeys(("RUNNING", "running"), "cyan"),
    **dict.fromkeys(("ERROR", "LOST", "lost", "failed", "dead", "down"), "red"),
    **dict.fromkeys(("STOP", "blocked", "paused", "maintenance"), "yellow"),
    **dict.fromkeys(("OFF", "cancelled"), "dim"),
}
_MAX_RICH_ROWS = 1000  # A longer table is printed plain, since rich takes a millisecond a row.
_NARROWEST_COLUMN = 12
_GAP = 2


class _Column(NamedTuple):
    heading: str
    cells: list[str]

    def width(self, measure: Callable[[str], int]) -> int:
        lines = "\n".join([self.heading, *self.cells]).split("\n")
        return max(map(measure, lines))


def listing(records: Sequence[Record], columns: Columns, *, as_json: bool, empty: str) -> None:
    """One JSON array, or a table, or the sentence that there is nothing to list."""
    if as_json:
        output.print_json(records)
    elif records:
        table(records, columns)
    else:
        output.say(empty)


def table(records: Sequence[Record], columns: Columns) -> None:
    if sys.stdout.isatty() and len(records) <= _MAX_RICH_ROWS:
        from rich.console import Console

        console = Console()
        console.print(rich_table(records, columns, console.width))
    else:
        click.echo(plain_table(records, columns))


def plain_table(records: Sequence[Record], columns: Columns) -> str:
    padded = []
    for column in _filled(records, columns, separator="; "):
        width = column.width(len)
        padded.append([cell.ljust(width) for cell in (column.heading, *column.cells)])
    gap = " " * _GAP
    return "\n".join(gap.join(row).rstrip() for row in zip(*padded, strict=True))


def rich_table(records: Sequence[Record], columns: Columns, width: int) -> "Table":
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    filled = _filled(records, columns, separator="\n")
    widths = _fitted([column.width(cell_len) for column in filled], width)
    result = Table(box=None, pad_edge=False, padding=(0, _GAP, 0, 0), header_style="bold")
    texts = []
    for column, column_width in zip(filled, widths, strict=True):
        result.add_column(column.heading, width=column_width, overflow="fold")
        colours = _COLOURS if column.heading in _COLOURED_HEADINGS else {}
        texts.append([Text(cell, colours.get(cell, "")) for cell in column.cells])
    for row in zip(*texts, strict=True):
        result.add_row(*row)
    return result


def _fitted(widths: list[int], available: int) -> list[int]:
    """Narrows the widest columns. The first stays whole, since it holds what users type next."""
    if len(widths) < 2:
        return widths
    first, *others = widths
    excess = sum(widths) + _GAP * len(others) - available
    while excess > 0 and max(others) > _NARROWEST_COLUMN:
        others[others.index(max(others))] -= 1
        excess -= 1
    return [first, *others]


def _filled(records: Sequence[Record], columns: Columns, *, separator: str) -> list[_Column]:
    """A column that would hold only None is left out."""
    filled = []
    for heading, key in columns.items():
        values = [key(record) if callable(key) else record[key] for record in records]
        if any(value is not None for value in values):
            filled.append(_Column(heading, [_cell(value, separator) for value in values]))
    return filled


def _cell(value: object, separator: str) -> str:
    """A list takes several lines on a terminal, and one elsewhere."""
    if value is None:
        return "-"
    parts = value if isinstance(value, list) else [value]
    return separator.join(printable(str(part)).replace("\t", " ") for part in parts)
