"""Imports the app once, tells the node what it declares, and forks workers in a millisecond."""

import contextlib
import gc
import itertools
import os
import sys

from fusee.errors import UsageError
from fusee.model.messages import Load, Loaded, LoadFailed, StartWorker
from fusee.model.registry import Registry
from fusee.system.ipc.channel import Channel, close_handles, open_handle
from fusee.system.processes import forking, spawn, titles
from fusee.worker import capture
from fusee.worker import main as worker
from fusee.worker.loading import apps, pinning


def _load(channel: Channel[Load | StartWorker], order: Load) -> Registry | None:
    """The app, if workers can be forked from this process."""
    forks = order.may_fork
    before = forking.open_descriptors() if forks else set()
    capture.capture_streams()
    try:
        with pinning.importing() as modules:
            registry = apps.load(order.source)
    except UsageError as error:
        channel.send(LoadFailed(str(error)))
        return None
    capture.capture_logging()
    registry.close()
    reason = forking.fork_hazard(before) if forks else "forking is off"
    declared = registry.declarations()
    app = registry.name, registry.database, registry.durability
    channel.send(Loaded(*app, declared, reason, pinning.pin(modules) if reason else b""))
    return None if reason else registry


def _warm_up(registry: Registry) -> None:
    """Work that each worker would otherwise repeat."""
    forking.prepare()
    tasks = (one for name, one in registry.handlers.items() if name not in registry.schedules)
    for handler in itertools.islice(tasks, 2000):
        with contextlib.suppress(Exception):  # its first job will say what is wrong
            handler.signature.warm_up()


def serve(handles: list[int]) -> None:
    channel = Channel[Load | StartWorker](
        open_handle(handles[0]), Load | StartWorker, blocking=True
    )
    spawn.hold_lifeline(handles[1:])
    registry = None
    while True:
        for order in channel.receive():
            if isinstance(order, Load):
                if (registry := _load(channel, order)) is None:
                    return
                _warm_up(registry)
                titles.show("fork server")
                gc.freeze()  # a collection in a worker would copy every page that it looks at
            elif len(given := channel.take_handles(3)) == 3 and forking.fork_for_keeper():
                close_handles([*handles[1:], *channel.take_handles(1 << 30)])
                channel.close()
                forking.set_marker(order.marker)
                worker.main(order, given, registry)
            else:
                close_handles(given)


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        serve(spawn.inherited_handles(sys.argv[1:]))
    sys.stdout.flush()
    os._exit(0)  # the app's threads and exit handlers belong to its workers
