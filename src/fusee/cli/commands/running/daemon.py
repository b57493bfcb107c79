"""`fusee daemon`: controls a daemon through its PID file."""

import os
import time
from datetime import UTC, datetime

import click

from fusee.admin.operations import daemons
from fusee.cli import formats, output
from fusee.cli.commands.running.install import install
from fusee.cli.context import Context, pass_context
from fusee.daemon import pidfile
from fusee.errors import FuseeError, UsageError
from fusee.system.files import lockowners
from fusee.timing.durations import format_duration, seconds

_pidfile = click.option("--pidfile", "path", metavar="FILE", help="If `run` was given one.")
_timeout = click.option("--timeout", default="2m", metavar="D", help="How long to wait (2m).")


@click.group()
def daemon() -> None:
    """Control a detached daemon, or set one up to start at boot."""


daemon.add_command(install)


def _find(context: Context, path: str | None) -> tuple[str, pidfile.State | None]:
    """The PID file, and the state of the daemon that holds it, if one does."""
    if path is None:
        path = _default_pidfile(context)
    return path, pidfile.running(os.path.abspath(path))


def _default_pidfile(context: Context) -> str:
    try:
        database = context.target.database()
    except UsageError:
        # The app may be broken on disk just now, and its daemon must still be within reach.
        path = _last_pidfile(context)
        if path is None:
            raise
        output.warn(f"The app does not load, so this uses its last daemon's {path}.")
        return path
    return pidfile.default_path(database.address, database.app, "pid")


def _last_pidfile(context: Context) -> str | None:
    """The PID file of the app's last daemon, unless --db names another database than it had."""
    target = context.target
    origin = target.toml_file or target.program().source
    path = pidfile.last_used(origin) if origin else None
    if target.db and path != pidfile.default_path(target.db, target.name or "default", "pid"):
        return None
    return path


def _not_running(path: str) -> str:
    return f"The daemon is not running: nothing holds {path}."


@daemon.command()
@_pidfile
@output.json_option
@pass_context
def status(context: Context, path: str | None, as_json: bool) -> int:
    """Exit 0 if the daemon is running, or else 1."""
    path, state = _find(context, path)
    if state is None:
        if as_json:
            output.print_json({"status": "stopped", "pidfile": path})
        else:
            output.say(_not_running(path))
        return 1
    since = datetime.fromtimestamp(round(lockowners.wall_time(state.started)), UTC).isoformat()
    if as_json:
        output.print_json(
            {
                "status": state.phase,
                "pidfile": path,
                "pid": state.pid,
                "node": state.node,
                "since": since,
                "log": state.log,
                "reload_error": state.load_error,
            }
        )
    else:
        output.say(f"The daemon is {state.phase} as PID {state.pid}.")
        output.fields(
            {
                "node": state.node,
                "since": formats.moment(since),
                "PID file": path,
                "log": state.log,
                "reload failed": state.load_error,
            }
        )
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
    wait = seconds(timeout, "--timeout")
    path, state = _find(context, path)
    if state is None:
        output.say(_not_running(path))
        return
    began = time.monotonic()
    daemons.stop(state, wait, now=now)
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
    wait = seconds(timeout, "--timeout")
    path, state = _find(context, path)
    if state is None:
        raise FuseeError(
            f"{_not_running(path)} Start it with `{context.command('run', '--detach')}`."
        )
    daemons.reload(state, wait)
    output.say(f"The daemon (PID {state.pid}) has loaded the new code.")
