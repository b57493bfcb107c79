"""`fusee daemon`: controls a daemon through its PID file, and sets one up to start at boot."""

import os
import shlex
import time
from datetime import UTC, datetime

import click

from fusee.admin.operations import daemons
from fusee.cli import output
from fusee.cli.context import Context, pass_context
from fusee.daemon import pidfile
from fusee.errors import FuseeError, UsageError
from fusee.model.addresses import without_password
from fusee.node.settings import Settings
from fusee.system import services
from fusee.system.files import lockowners
from fusee.timing.durations import format_duration, seconds

_pidfile = click.option("--pidfile", "path", metavar="FILE", help="If `run` was given one.")
_timeout = click.option("--timeout", default="2m", metavar="D", help="How long to wait (2m).")


@click.group()
def daemon() -> None:
    """Control a detached daemon, or set one up to start at boot."""


def _find(context: Context, path: str | None) -> tuple[str, pidfile.State | None]:
    if path is None:
        try:
            database = context.target.database()
        except UsageError:
            # The app may be broken on disk just now, and its daemon must still be within reach.
            target = context.target
            origin = target.toml_file or target.program().source
            path = pidfile.last_used(origin) if origin else None
            given = target.db and pidfile.default_path(target.db, target.name or "default", "pid")
            if path is None or given not in (None, path):
                raise
            output.warn(f"The app does not load, so this uses its last daemon's {path}.")
        else:
            path = pidfile.default_path(database.address, database.app, "pid")
    return path, pidfile.running(os.path.abspath(path))


def _absent(path: str) -> str:
    return f"The daemon is not running: nothing holds {path}."


@daemon.command()
@_pidfile
@output.json_option
@pass_context
def status(context: Context, path: str | None, as_json: bool) -> int:
    """Exit 0 if the daemon is running, or else 1."""
    path, state = _find(context, path)
    record = {"status": "stopped", "pidfile": path}
    if state is None:
        output.print_json(record) if as_json else output.say(_absent(path))
        return 1
    since = datetime.fromtimestamp(round(lockowners.wall_time(state.started)), UTC).isoformat()
    if as_json:
        more = {"pid": state.pid, "node": state.node, "since": since, "log": state.log}
        output.print_json(record | more | {"status": state.phase, "reload_error": state.load_error})
    else:
        output.say(f"The daemon is {state.phase} as PID {state.pid}.")
        told = {"node": state.node, "since": output.moment(since), "PID file": path}
        output.fields(told | {"log": state.log, "reload failed": state.load_error})
    return 0


@daemon.command()
@_pidfile
@_timeout
@click.option("--now", is_flag=True, help="End the running jobs at once.")
@pass_context
def stop(context: Context, path: str | None, timeout: str, now: bool) -> None:
    """Stop the daemon, and wait until it has exited.

    Running jobs get the --shutdown-timeout of `fusee run` (25s) to finish, and are then ended.
    """
    patience = seconds(timeout, "--timeout")
    path, state = _find(context, path)
    if state is None:
        output.say(_absent(path))
        return
    began = time.monotonic()
    daemons.stop(state, patience, now)
    output.say(f"The daemon (PID {state.pid}) has stopped.")
    if not now and (limit := state.shutdown_timeout) and time.monotonic() - began > limit:
        output.warn(
            f"Any job that still ran after its --shutdown-timeout of {format_duration(limit)} was "
            "ended. It waits to run again or, if it is at_most_once as a crontab's line is, has "
            f"failed. `{context.command('jobs')}` shows which."
        )


@daemon.command()
@_pidfile
@_timeout
@pass_context
def reload(context: Context, path: str | None, timeout: str) -> None:
    """Load new code and configuration, and say whether that worked."""
    patience = seconds(timeout, "--timeout")
    path, state = _find(context, path)
    if state is None:
        raise FuseeError(f"{_absent(path)} Start it with `{context.command('run', '--detach')}`.")
    daemons.reload(state, patience)
    output.say(f"The daemon (PID {state.pid}) has loaded the new code.")


@daemon.command()
@click.argument("options", nargs=-1, metavar="[-- RUN OPTIONS]")
@click.option("--user", metavar="NAME", help="The user that it runs as.")
@click.option("--name", metavar="NAME", help="The service's name; by default from the app's.")
@click.option("--print", "only_print", is_flag=True, help="Show the file, and change nothing.")
@click.option("--format", "kind", type=click.Choice(services.KINDS), default=services.NATIVE)
@click.option("--dir", "place", metavar="FOLDER", help="Only write the files, into this folder.")
@pass_context
def install(
    context: Context,
    options: tuple[str, ...],
    user: str | None,
    name: str | None,
    only_print: bool,
    kind: str,
    place: str | None,
) -> None:
    """Start a node at boot: by systemd, launchd or a Windows task."""
    from fusee.admin.operations import install
    from fusee.cli.commands.run import run

    given = run.make_context("run", list(options)).params
    if given.get("detach") or given.get("drain"):
        raise UsageError("A service stays in the foreground; leave out --detach and --drain.")
    if kind != services.NATIVE and not (only_print or place):
        raise UsageError(f"This machine has no {kind} services; add --print or --dir.")
    if user and not (only_print or place):
        services.check_user(user)
    drain = seconds(given.get("shutdown_timeout") or Settings.shutdown_timeout, "the timeout")
    service = install.service_of(context.target, kind, name, user, options, drain)
    if only_print:
        service = service._replace(
            secrets={key: without_password(value) for key, value in service.secrets.items()}
        )
    setup = services.describe(service, kind, place and os.path.abspath(place))
    path, text = next(iter(setup.files.items()))
    if only_print:
        click.echo(text, nl=False)
        if service.secrets:
            output.warn(f"The password is left out: FUSEE_DB belongs in {setup.private[0]}.")
        return
    install.write(setup)
    if not place:
        install.enable(setup)
    steps = [*(setup.enable if place else []), setup.start]
    output.say(f"Wrote {path}. To start it:")
    output.say("\n".join(f"  {shlex.join(step)}" for step in steps))
