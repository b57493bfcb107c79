"""`fusee lock`: runs a command under a lock."""

import os
from typing import TYPE_CHECKING

from fusee.cli import EXIT_INTERRUPTED
from fusee.cli.lock_options import HELP, Options
from fusee.errors import FuseeError, UsageError
from fusee.locks.common.events import PrintedEvents, print_error
from fusee.locks.common.holder import LockHeld
from fusee.locks.local.wrapper import CommandLock, Wrappable, Wrapper
from fusee.system.processes.foreground import fill_standard_streams, shell_command

if TYPE_CHECKING:
    from fusee.cli.lock_cluster import ClusterCommandLock


def main(words: list[str], settings: dict[str, str]) -> int:
    """`settings` has the global options `app` and `db`, which a lock on this machine ignores."""
    fill_standard_streams()
    try:
        options = Options(words)
        if options.help:
            print(HELP, end="", flush=True)
            return 0
        return _run(options, settings | options.settings)
    except (FuseeError, OSError) as error:
        print_error(error)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:  # Ctrl-C came during the wait for the lock.
        return EXIT_INTERRUPTED


def _run(options: Options, settings: dict[str, str]) -> int:
    wrapper = Wrapper(
        _locks(options, settings),
        options.argv if options.text is None else shell_command(options.text),
        timeout=options.timeout,
        grace=options.grace,
        inherit=options.inherit,
    )
    try:
        return wrapper.run(options.wait)
    except LockHeld as held:
        if not options.quiet:
            print_error(held)
        return options.held_code


def _locks(options: Options, settings: dict[str, str]) -> list[Wrappable]:
    is_path = not options.cluster and ("/" in options.name or os.sep in options.name)
    lock: CommandLock | ClusterCommandLock
    if options.cluster:
        from fusee.cli.lock_cluster import cluster_lock

        lock = cluster_lock(options, settings)
    else:
        name = _Path(options.name) if is_path else options.name
        lock = CommandLock(name, replace=options.replace, shared=options.shared)
        lock.grace = options.grace
    lock.command = " ".join(options.argv) if options.text is None else options.text
    lock.events = PrintedEvents(verbose=options.verbose)
    if options.pidfile is None:
        return [lock]
    from fusee.locks.local.pidfile import PidFile

    if is_path and os.path.realpath(options.pidfile) == os.path.realpath(options.name):
        raise UsageError("The PID file is replaced at each run, so it cannot be the lock's file.")
    return [lock, PidFile(options.pidfile, options.name)]


class _Path:
    """Stands in for pathlib, which takes as long to import as all of `fusee lock`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __fspath__(self) -> str:
        return self._path
