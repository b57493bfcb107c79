"""`fusee daemon`: controls a daemon through its PID file."""

import os
import time
from datetime import UTC, datetime

import click

from fusee.admin.operations import daemons
from fusee.cli import formats, output
from fusee.cli.commands.running.install import install
from fusee.cli.context import Context, pass_context
from fusee.daemon import last_run, pidfile
from fusee.errors import FuseeError, UsageError
from fusee.model.text.addresses import without_password
from fusee.system.files import lockowners
from fusee.timing.durations import format_duration, seconds

_pidfile = click.option("--pidfile", "path", metavar="FILE", help="If `run` was given one.")
_timeout = click.option("--timeout", default="2m", metavar="D", help="How long to wait (2m).")


@click.group()
def daemon() -> None:
    """Control a detached daemon or a service, or set one up to start at boot."""


daemon.add_command(install)


def _find(context: Context, path: str | None) -> tuple[str, pidfile.State | None]:
    """The PID file, and the state of the daemon that holds it, if one does."""
    paths = [path] if path else _likely_pidfiles(context)
    for one in paths:
        if state := pidfile.running(os.path.abspath(one)):
            return one, state
    return paths[0], None


def _likely_pidfiles(context: Context) -> list[str]:
    try:
        database = context.target.database()
    except UsageError as error:
        # The app may be broken on disk just now, and its daemon must still be within reach.
        if paths := _last_pidfiles(context):
            output.warn(f"The app does not load, so this uses its last daemon's {paths[0]}.")
            return paths
        database = context.rescued(context.target, error).database()
    wanted = (without_password(database.address), database.app)
    of_services = daemons.of_services(lambda state: (state.database, state.app) == wanted)
    return [pidfile.default_path(database.address, database.app, "pid"), *of_services]


def _last_pidfiles(context: Context) -> list[str]:
    """Those of the app's last daemons, unless --db names another database than they had."""
    target = context.target
    origin = target.origin
    if origin is None:
        return []
    paths = daemons.of_services(lambda state: last_run.key_of(origin) in state.origins)
    paths += filter(None, [last_run.pidfile_of(origin)])
    if not target.db:
        return paths
    states = filter(None, map(pidfile.read_state, paths))
    return [state.file for state in states if state.database == without_password(target.db)]


def _not_running(path: str) -> str:
    return f"The daemon is not running: nothing holds {path}."


def _nothing_to_control(context: Context, path: str) -> FuseeError:
    return FuseeError(f"{_not_running(path)} Start it with `{context.command('run', '--detach')}`.")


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
                "restart_error": state.restart_error,
                "retiring": [process.pid for process in state.retiring],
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
                "restart failed": state.restart_error,
                "finishing jobs": ", ".join(f"PID {one.pid}" for one in state.retiring) or None,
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

    Running jobs get 25s to finish, and then go back to the queue. One that cannot run again, such
    as a crontab's line, gets all the time that it needs. `fusee run --shutdown-timeout` sets one
    limit for all.
    """
    wait = seconds(timeout, "--timeout")
    path, state = _find(context, path)
    if state is None:
        output.say(_not_running(path))
        return
    began = time.monotonic()
    daemons.stop(state, wait, now=now)
    output.say(f"The daemon (PID {state.pid}) has stopped.")
    limit = state.shutdown_timeout
    if not now and limit is not None and time.monotonic() - began > limit:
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
        raise _nothing_to_control(context, path)
    daemons.reload(state, wait)
    output.say(f"The daemon (PID {state.pid}) has loaded the new code.")


@daemon.command()
@_pidfile
@_timeout
@pass_context
def restart(context: Context, path: str | None, timeout: str) -> None:
    """Have a new node take over, with new code and a new Fusee. No running job is ended.

    The old node exits once its jobs have finished. If the new one cannot start, the old one stays
    in charge.
    """
    wait = seconds(timeout, "--timeout")
    found, old = _find(context, path)
    if old is None and path is None:  # The app may have been given another database.
        old = next(filter(None, map(pidfile.running, _last_pidfiles(context))), None)
    if old is None:
        raise _nothing_to_control(context, found)
    new = daemons.restart(old, wait, os.path.abspath(found))
    output.say(f"The daemon is running as PID {new.pid}. Its log is {new.log or 'the journal'}.")
    if old.is_alive:
        output.say(f"PID {old.pid} takes no more jobs, and exits once its own have finished.")
    for line in new.announcement or ():
        output.say(line)
