"""`fusee on`, `off`, `stop` and `trigger`."""

import math

import click

from fusee.admin.listings import schedules
from fusee.admin.listings.records import Record
from fusee.admin.operations import switches
from fusee.cli import formats, output
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError
from fusee.timing.durations import seconds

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
@click.option("--wait", is_flag=True, help="Print the run's output, and exit as the run does.")
@click.option("--timeout", metavar="D", help="With --wait: exit 124 after this long.")
@output.json_option
@pass_context
def trigger(context: Context, name: str, wait: bool, timeout: str | None, as_json: bool) -> int:
    """Run a schedule or a command now.

    If a run of it is already waiting or running, no second one is made. A schedule that is off
    runs this once, and stays off.
    """
    if timeout is not None and not wait:
        raise UsageError("--timeout says how long --wait waits; give both.")
    patience = math.inf if timeout is None else seconds(timeout, "--timeout")
    database, declared = context.database(), context.target.declarations
    if wait and switches.is_loop(database, name, declared):
        logs = context.command("logs", "-f", name)
        raise UsageError(f"{name!r} is a loop, which has no end to wait for; use `{logs}`.")
    found = switches.trigger(database, name, declared)
    ids = found.get("jobs", [found["job"]])
    jobs = ("jobs " if ids[1:] else "job ") + ", ".join(map(str, ids))
    what = f"Triggered {name}" if found["created"] else f"{name} is already waiting or running"
    if not wait:
        context.changed(f"{what} as {jobs}", found if as_json else None)
        for job in ids:
            if reason := schedules.what_holds_job(database, job):
                output.warn(f"Job {job} waits, since {reason}.")
        return 0
    from fusee.cli import waiting

    context.changed(f"{what} as {jobs}", aside=True)
    runs = waiting.wait_for(context, ids, patience, quiet=as_json)
    if as_json:
        output.print_json(found | {"runs": runs})
    return waiting.exit_code(runs)
