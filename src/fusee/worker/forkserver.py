"""Imports the app once, tells the node what it declares, and forks workers in a millisecond."""

import contextlib
import gc
import importlib
import itertools
import os
import sys

from fusee.errors import UsageError
from fusee.model.declarations.registry import Registry
from fusee.model.declarations.tasks import CONCURRENT
from fusee.model.nodes.messages import WORKER_HANDLES, Load, Loaded, LoadFailed, StartWorker
from fusee.system.ipc.channel import Channel, close_handles, open_handle
from fusee.system.processes import forking, spawn, titles
from fusee.worker import capture
from fusee.worker import main as worker
from fusee.worker.loading import apps, pinning
from fusee.worker.loading.inherited import Inherited

_WARM_UP_LIMIT = 2000  # With more tasks than this, warming all up would delay the start.
_WORKER_HANDLES = WORKER_HANDLES + 1  # The keeper adds a lifeline.


def _load(
    channel: Channel[Load | StartWorker], order: Load, inherited: Inherited
) -> Registry | None:
    """Imports the app and answers the keeper. Returns the app if it is safe to fork workers."""
    before = forking.open_descriptors() if order.may_fork else set()
    capture.capture_streams()
    try:
        with pinning.importing() as modules, inherited.watching_import():
            registry = apps.load(order.source)
    except UsageError as error:
        channel.send(LoadFailed(str(error)))
        return None
    capture.capture_logging()
    registry.close()
    spawn_reason = "forking is off"
    if order.may_fork:
        spawn_reason = forking.fork_hazard(before) or inherited.fork_hazard
    declared = registry.declarations()
    pinned_code = pinning.pin(modules) if spawn_reason else b""
    loaded = Loaded(
        registry.name, registry.database, registry.durability, declared, spawn_reason, pinned_code
    )
    channel.send(loaded)
    return None if spawn_reason else registry


def _warm_up(registry: Registry) -> None:
    """Does once the work that each worker would otherwise repeat."""
    forking.marker_memory()
    if any(handler.spec.kind in CONCURRENT for handler in registry.handlers.values()):
        importlib.import_module("fusee.worker.runners.concurrent")  # All then share its memory.
    tasks = (one for name, one in registry.handlers.items() if name not in registry.schedules)
    for handler in itertools.islice(tasks, _WARM_UP_LIMIT):
        with contextlib.suppress(Exception):  # The task's first job will say what is wrong.
            handler.signature.warm_up()


def serve(handles: list[int]) -> None:
    channel_handle, *lifeline = handles
    channel = Channel[Load | StartWorker](
        open_handle(channel_handle), Load | StartWorker, blocking=True
    )
    spawn.hold_lifeline(lifeline)
    registry, inherited = None, Inherited()
    while True:
        for order in channel.receive():
            if isinstance(order, Load):
                registry = _load(channel, order, inherited)
                if registry is None:
                    return
                _warm_up(registry)
                titles.show("fork server")
                gc.freeze()  # A collection in a worker would copy every page that it looks at.
                continue
            worker_handles = channel.take_handles(_WORKER_HANDLES)
            if len(worker_handles) == _WORKER_HANDLES and forking.fork_for_keeper():
                # This is the new worker. It must not keep the handles of the workers after it.
                close_handles([*lifeline, *channel.take_handles()])
                channel.close()
                forking.set_marker(order.marker)
                inherited.after_fork()
                worker.main(order, worker_handles, registry)
            close_handles(worker_handles)


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        serve(spawn.inherited_handles(sys.argv[1:]))
    sys.stdout.flush()
    os._exit(0)  # The app's threads and exit handlers belong to its workers.
