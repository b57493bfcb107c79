"""Prints for people and for programs. Users' text never acts on a terminal."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from datetime import datetime

import click

from fusee.model.text.cleaning import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def safe(text: str) -> str:
    """Keeps the lines, and spells out every other control character."""
    return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))


def say(text: str = "") -> None:
    click.echo(safe(text))


def warn(text: str) -> None:
    click.echo(safe(text), err=True)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, default=datetime.isoformat))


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
            text = _wrapped(text)
        click.echo(text)


def _wrapped(text: str) -> str:
    # textwrap does not break at a NUL, so one stands in for each space inside backticks.
    protected = re.sub("`[^`]*`", lambda command: command[0].replace(" ", "\0"), text)
    wrapped = textwrap.fill(
        protected,
        width=min(shutil.get_terminal_size().columns, 100),
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped.replace("\0", " ")
