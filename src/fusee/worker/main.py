"""A worker's life, forked or spawned: `python -m fusee.worker.main`."""

import atexit
import contextlib
import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from fusee.errors import UsageError
from fusee.model.calls.awaiting import awaited
from fusee.model.declarations.registry import Registry, call_hooks
from fusee.model.environment import secrets
from fusee.model.jobs.raises import Terminated
from fusee.model.nodes.messages import (
    SOURCE,
    WORKER_HANDLES,
    AsyncJobs,
    Order,
    Pinned,
    Ready,
    Source,
    StartFailed,
    StartWorker,
    WorkerLimits,
)
from fusee.model.text import addresses
from fusee.model.text.cleaning import first_line
from fusee.system.files import tickets
from fusee.system.ipc import pipes
from fusee.system.ipc.channel import Channel, open_handle
from fusee.system.processes import ledger, spawn, titles
from fusee.worker import capture
from fusee.worker.calls import Calls
from fusee.worker.capture import child_output
from fusee.worker.failures import describe
from fusee.worker.link import NodeLink
from fusee.worker.loading import apps, pinning
from fusee.worker.requests import Requester
from fusee.worker.runners import Runner, spawned_work, unrecorded
from fusee.worker.runners.recycling import Recycling
from fusee.worker.runners.slices import SliceRunner

if TYPE_CHECKING:
    import asyncio

    from fusee.worker.runners.concurrent import ConcurrentRunner

_EXECUTOR_THREADS = 64


class Worker:
    def __init__(self, link: NodeLink, registry: Registry, limits: WorkerLimits) -> None:
        self._link = link
        self._registry = registry
        self._calls = Calls(registry, self._wait)
        self._recycling = Recycling(link, limits)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._slices = SliceRunner(link, self._calls, self._recycling)
        self._concurrent: ConcurrentRunner | None = None
        self._runner: Runner = self._slices

    def run(self) -> None:
        link, inbox = self._link, deque[Order]()
        signal.signal(signal.SIGTERM, self._on_term)
        with contextlib.suppress(Terminated):
            self._call_start_hooks()
            capture.capture_structlog()
            unrecorded.record_all(link.marker)
            link.report(Ready())
            link.ring()
            while not link.terminating:
                if not inbox:
                    titles.show("worker: idle")
                    try:
                        inbox.extend(link.channel.receive())
                    except EOFError:
                        break
                else:
                    self._runner = self._runner_for(inbox[0])
                    self._runner.run(inbox)
        link.terminating = True
        call_hooks(self._registry.on_stop, self._wait)

    def _call_start_hooks(self) -> None:
        try:
            call_hooks(self._registry.on_start, self._wait)
        except Exception as error:
            headline = secrets.hide(first_line(describe(error)), secrets.of_process)
            self._link.report(StartFailed(f"its start hook raised {headline}"))
            raise

    def _on_term(self, number: int, frame: object) -> None:
        if self._link.terminating:
            return
        self._link.terminating = True
        self._runner.interrupt()

    def _event_loop(self) -> "asyncio.AbstractEventLoop":
        """One for the worker's whole life, so that what a start hook opens stays usable."""
        if self._loop and self._loop.is_closed():  # a new one serves the jobs that we were given
            self._recycling.leave("a job closed its event loop")
            self._loop = self._concurrent = None
        if self._loop is None:
            import asyncio
            from concurrent.futures import ThreadPoolExecutor

            self._loop = asyncio.new_event_loop()
            # Python's own has too few threads for hundreds of jobs. A start hook may replace it.
            self._loop.set_default_executor(ThreadPoolExecutor(_EXECUTOR_THREADS, "asyncio"))
            asyncio.set_event_loop(self._loop)
        return self._loop

    def _wait(self, work: Awaitable[Any]) -> Any:
        loop = self._event_loop()
        if threading.current_thread() is threading.main_thread():
            return loop.run_until_complete(work)
        import asyncio

        return asyncio.run_coroutine_threadsafe(awaited(work), loop).result()

    def _runner_for(self, order: Order) -> Runner:
        if not isinstance(order, AsyncJobs):
            return self._slices
        loop = self._event_loop()
        if self._concurrent is None:
            from fusee.worker.runners.concurrent import ConcurrentRunner

            self._concurrent = ConcurrentRunner(self._link, self._calls, self._recycling, loop)
        return self._concurrent


def main(order: StartWorker, handles: Sequence[int], registry: Registry | None) -> NoReturn:
    """A forked worker is given the app; a spawned one imports it."""
    code = 1
    try:
        channel = Channel[Order](open_handle(handles[0]), Order, blocking=True)
        link = NodeLink(channel, handles[1], order.ledger, order.slot, order.marker)
        answers = open_handle(handles[2])
        spawn.hold_lifeline(handles[WORKER_HANDLES:])
        ledger.enter(link.slot, os.getpid())
        if registry is None:
            capture.capture_streams()
        capture.capture_descriptors(pipes.descriptor_of(handles[3]))
        link.watch_output(handles[4])
        faulthandler.enable(2)
        if registry is None:
            with pinning.importing(_pinned_code(channel) if order.pinned else b""):
                registry = apps.load(msgspec.json.decode(os.environ.pop(SOURCE), type=Source))
            capture.capture_logging()
            registry.close()  # A connection that the import has opened has no ticket.
        link.app = registry.name
        link.requester = registry.requester = Requester(link, answers, registry.database)
        if registry.database and addresses.kind_of(registry.database) != addresses.SQLITE:
            tickets.by_database[registry.database] = tickets.Tickets(order.ledger)
        spawn.after_fork(lambda: _leave_worker(link, registry))
        spawned_work.track(handler.function for handler in registry.handlers.values())
        Worker(link, registry, order.limits).run()
        code = 0
    except UsageError as error:
        print(error, file=sys.stderr)
    except BrokenPipeError:  # its supervisor has died
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(code)


def _exit(code: int) -> NoReturn:
    """As Python would, but it waits for no thread or process that a job has left running."""
    try:
        if multiprocessing_util := sys.modules.get("multiprocessing.util"):
            atexit.unregister(multiprocessing_util._exit_function)
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        child_output.close()
    finally:
        os._exit(code)


def _pinned_code(channel: Channel[Order]) -> bytes:
    """Nothing else is sent to a worker until it has said that it is ready."""
    try:
        while not (orders := channel.receive()):
            pass
    except EOFError:  # it was let go before it had started
        os._exit(0)
    assert isinstance(orders[0], Pinned)
    return orders[0].code


def _leave_worker(link: NodeLink, registry: Registry) -> None:
    """A process that a job forks is no worker, and multiprocessing must be able to end it."""
    link.detach()
    capture.print_to_descriptors()
    if registry.requester:
        registry.requester.close()
        registry.requester = None
    while tickets.by_database:
        _, node_tickets = tickets.by_database.popitem()
        node_tickets.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


if __name__ == "__main__":
    _order = msgspec.json.decode(sys.argv[1], type=StartWorker)
    main(_order, spawn.inherited_handles(sys.argv[2:]), None)
