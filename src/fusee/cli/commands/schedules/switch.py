"""`fusee on`, `off`, `stop` and `trigger`."""

import click

from fusee.admin.listings.records import Record
from fusee.admin.operations import switches
from fusee.cli import formats, output
from fusee.cli.context import Context, pass_context

_names = click.argument("names", nargs=-1, required=True, metavar="NAME...")


def _switch(context: Context, names: tuple[str, ...], state: str, done: str) -> list[Record]:
    found = switches.switch_all(context.database(), names, state, context.target.declarations)
    context.changed(f"{done} {', '.join(names)}")
    return found


@click.command()
@_names
@pass_context
def on(context: Context, names: tuple[str, ...]) -> None:
    """Switch a schedule on. This also clears ERROR, a halt and a back-off."""
    for found in _switch(context, names, "on", "Switched on"):
        if found["next_run"]:
            output.say(f"{found['name']} runs next at {formats.moment(found['next_run'])}.")
        elif found["reason"]:
            output.warn(f"{found['name']} makes no jobs: {found['reason']}.")


@click.command()
@_names
@pass_context
def off(context: Context, names: tuple[str, ...]) -> None:
    """Switch a schedule off, and let a running job finish."""
    for found in _switch(context, names, "off", "Switched off"):
        if found["job"]:
            stop = context.command("stop", found["name"])
            output.say(f"Job {found['job']} is still running; `{stop}` ends it.")


@click.command()
@_names
@pass_context
def stop(context: Context, names: tuple[str, ...]) -> None:
    """Switch a schedule off, and end a running job."""
    for found in _switch(context, names, "stop", "Stopped"):
        if found["job"]:
            output.say(f"Job {found['job']} was told to end.")


@click.command()
@click.argument("name")
@output.json_option
@pass_context
def trigger(context: Context, name: str, as_json: bool) -> None:
    """Run a schedule or a command now.

    If a run of it is already waiting or running, no second one is made. A schedule that is off
    runs this once, and stays off.
    """
    found = switches.trigger(context.database(), name, context.target.declarations)
    jobs = (
        f"jobs {', '.join(map(str, found['jobs']))}" if "jobs" in found else f"job {found['job']}"
    )
    what = f"Triggered {name}" if found["created"] else f"{name} is already waiting or running"
    context.changed(f"{what} as {jobs}", found if as_json else None)
