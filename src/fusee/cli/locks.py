"""`fusee locks`: lists the locks that are held."""

import json

import click

from fusee.locks import HeldLock, LockError, held_locks
from fusee.locks.holder import printable


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")
def locks(as_json: bool) -> None:
    """List the locks that are held on this machine."""
    try:
        found = held_locks()
    except LockError as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        click.echo(json.dumps([_fields(held) for held in found], indent=2))
    elif found:
        click.echo(_table(found))
    else:
        click.echo("No lock is held.")


def _fields(held: HeldLock) -> dict[str, object]:
    return {
        "name": held.name,
        "pid": held.pid,
        "host": held.host,
        "since": held.since.isoformat(),
        "command": held.command,
    }


def _table(found: list[HeldLock]) -> str:
    rows = [["NAME", "PID", "HOST", "AGE", "COMMAND"]]
    for held in found:
        cells = held.name, str(held.pid), held.host, held.age, held.command
        rows.append([printable(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
