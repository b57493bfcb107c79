"""`fusee enqueue`."""

import sys
from typing import Any

import click

from fusee.admin.operations import enqueue as enqueuing
from fusee.cli import flags, output
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError
from fusee.model import limits
from fusee.model import options as opts
from fusee.timing.wall_clock import parse_time


@click.command()
@click.argument("task")
@click.argument("args", metavar="[JSON]", default="{}")
@flags.for_options(opts.CALL.values())
@flags.flag("after", "ID", "Wait until this job is done. Repeatable.", type=int, multiple=True)
@flags.for_options(opts.JOB.values())
@output.json_option
@pass_context
def enqueue(context: Context, /, task: str, args: str, as_json: bool, **values: Any) -> None:
    """Add a job of a task.

    \b
      fusee -A shop.py enqueue shop.send_mail '{"to": "a@example.com"}' --delay 10m
      jq -c .order event.json | fusee enqueue invoice -

    JSON is an object of keyword arguments or an array of positional ones, and - reads it from
    standard input. Where -A gives the task, the arguments are checked against it now.
    """
    options = flags.given(values)
    if "at" in options:
        options["at"] = parse_time(options["at"])
    if "expires" in options:
        options["expires"] = flags.time_or_duration(options["expires"], "--expires")
    target = context.target
    handlers = target.registry.handlers if target.registry else None
    text = read_input() if args == "-" else args
    found = enqueuing.enqueue(
        context.database(), task, text, options, handlers, target.declarations
    )
    if found["created"]:
        what = f"Enqueued job {found['id']} of {found['task']}"
    else:
        what = f"Job {found['id']} of {found['task']} is unfinished, and stands for this one"
    context.changed(what, found if as_json else None)
    if found["warning"]:
        output.warn(f"Warning: {found['warning']}")


def read_input() -> bytes:
    data = sys.stdin.buffer.read(limits.PAYLOAD + 1)
    if len(data) > limits.PAYLOAD:
        raise UsageError(
            f"The input is over the limit of {limits.PAYLOAD:,} bytes (1 MB). Store the data "
            "elsewhere and pass its id or path."
        )
    return data
