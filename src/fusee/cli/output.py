"""Prints for people and for programs. Users' text never acts on a terminal."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from fusee.model.text import printable
from fusee.timing.durations import format_duration

if TYPE_CHECKING:
    from rich.table import Table

Record = Mapping[str, Any]
Columns = Mapping[str, str | Callable[[Any], object]]  # by heading: a record's key, or a function

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_COLOURS = {
    **dict.fromkeys(("ON", "done", "alive"), "green"),
    **dict.fromkeys(("RUNNING", "running"), "cyan"),
    **dict.fromkeys(("ERROR", "failed", "dead"), "red"),
    **dict.fromkeys(("STOP", "blocked", "paused"), "yellow"),
    **dict.fromkeys(("OFF", "cancelled"), "dim"),
}
_RICH_ROWS = 1000  # a longer table is printed plain, since rich takes a millisecond a row
_NARROWEST = 12


def safe(text: str) -> str:
    """Keeps the lines, and spells out every other control character."""
    return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))


def say(text: str = "") -> None:
    click.echo(safe(text))


def warn(text: str) -> None:
    click.echo(safe(text), err=True)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, default=datetime.isoformat))


def listing(records: Sequence[Record], columns: Columns, as_json: bool, empty: str) -> None:
    """One JSON array, or a table, or the sentence that there is nothing to list."""
    if as_json:
        print_json(records)
    elif records:
        table(records, columns)
    else:
        say(empty)


def table(records: Sequence[Record], columns: Columns) -> None:
    if sys.stdout.isatty() and len(records) <= _RICH_ROWS:
        from rich.console import Console

        console = Console()
        console.print(rich_table(records, columns, console.width))
    else:
        cells = _cells(records, columns, "; ")
        padded = ([cell.ljust(width) for cell in column] for column, width in _widths(cells, len))
        click.echo("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def rich_table(records: Sequence[Record], columns: Columns, width: int) -> "Table":
    """The first column stays whole, for it is what users type next. The widest others wrap."""
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    cells = _cells(records, columns, "\n")
    widths = [widest for _, widest in _widths(cells, cell_len)]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - width):
        widest = max(range(len(widths)), key=lambda place: widths[place] * bool(place))
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    found = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="bold")
    for column, own in zip(cells, widths, strict=True):
        found.add_column(column[0], width=own, overflow="fold")
    coloured = [column[0] in ("STATE", "STATUS") for column in cells]
    for row in list(zip(*cells, strict=True))[1:]:
        pairs = zip(row, coloured, strict=True)
        found.add_row(*(Text(cell, _COLOURS.get(cell, "") * colour) for cell, colour in pairs))
    return found


def _cells(records: Sequence[Record], columns: Columns, separator: str) -> list[list[str]]:
    """Each column under its heading. One that holds only None is left out."""
    found = []
    for heading, key in columns.items():
        values = [key(record) if callable(key) else record[key] for record in records]
        if any(value is not None for value in values):
            found.append([heading, *(_cell(value, separator) for value in values)])
    return found


def _cell(value: object, separator: str) -> str:
    """A list takes several lines on a terminal, and one elsewhere."""
    parts = value if isinstance(value, list) else ["-" if value is None else value]
    return separator.join(printable(str(part)).replace("\t", " ") for part in parts)


def _widths(cells: list[list[str]], measure: Callable[[str], int]) -> list[tuple[list[str], int]]:
    return [(column, max(map(measure, "\n".join(column).split("\n")))) for column in cells]


def fields(pairs: Mapping[str, object]) -> None:
    """Labels and values in two columns, without those that have no value."""
    given = {label: str(value) for label, value in pairs.items() if value is not None}
    width = max(map(len, given), default=0) + 2
    for label, value in given.items():
        say(label.ljust(width) + value.rstrip().replace("\n", "\n" + " " * width))


def paragraphs(texts: Sequence[str]) -> None:
    """One to a line. A terminal gets them wrapped, though never inside a `command`."""
    for text in map(printable, texts):
        if sys.stdout.isatty():
            glued = re.sub("`[^`]*`", lambda found: found[0].replace(" ", "\0"), text)
            width = min(shutil.get_terminal_size().columns, 100)
            wrapper = textwrap.TextWrapper(width, subsequent_indent="  ")
            wrapper.break_long_words = wrapper.break_on_hyphens = False
            text = wrapper.fill(glued).replace("\0", " ")
        click.echo(text)


def pulse(time: str | None, note: str | None, progress: Record | None) -> str | None:
    """A heartbeat: `3s ago, 30/120: page 3`."""
    if time is None:
        return None
    numbers = [f"{one:.12g}" for one in (progress or {}).values() if one is not None]
    return f"{relative(time)}{', ' * bool(numbers)}{'/'.join(numbers)}{f': {note}' if note else ''}"


def shorten(text: str | None, length: int = 100) -> str | None:
    """The start of the first line."""
    line = text and text.partition("\n")[0]
    return line if not line or len(line) <= length else f"{line[: length - 3]}..."


def relative(time: str | None) -> str | None:
    """`in 5m` or `3s ago`, from a record's ISO time."""
    if time is None:
        return None
    ahead = (datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds()
    span = format_duration(round(abs(ahead)))
    return "now" if span == "0s" else f"in {span}" if ahead > 0 else f"{span} ago"


def moment(time: str | None) -> str | None:
    """The local time, and how far off it is."""
    if time is None:
        return None
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S %Z} ({relative(time)})"
