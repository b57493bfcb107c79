"""Starts workers: through a fork server where there is one, and else as new Python processes."""

import contextlib
import os
from collections.abc import Callable

import msgspec

from fusee.model.nodes.messages import (
    SOURCE,
    Load,
    Loaded,
    LoadFailed,
    Notice,
    ServerGone,
    StartWorker,
)
from fusee.node.keeper.children import Child
from fusee.system.ipc.channel import Channel, channel_pair
from fusee.system.ipc.poller import Poller
from fusee.system.processes import ledger, spawn, tree
from fusee.system.processes.identity import start_time


class _ForkServer:
    """The process that imports the app. It exits after its answer if it is not safe to fork."""

    def __init__(self, order: Load) -> None:
        self.source = order.source
        env = {**os.environ, tree.MARKER: ledger.keyless_marker(0)}
        with contextlib.ExitStack() as undo:
            self.lifeline = spawn.Lifeline()
            undo.callback(self.lifeline.release)
            ours, theirs = channel_pair()
            undo.callback(ours.close)
            handles = [theirs, *self.lifeline.handles()]
            process = spawn.start_python("fusee.worker.forkserver", handles, env)
            undo.pop_all()
        self.pid = spawn.hand_to_reaper(process)
        self.started = start_time(self.pid)
        self.channel = Channel[Loaded | LoadFailed](ours, Loaded | LoadFailed)
        self.channel.send(order)
        self.answer: Loaded | LoadFailed | None = None
        self.is_open = True

    @property
    def can_fork(self) -> bool:
        return self.is_open and isinstance(self.answer, Loaded) and not self.answer.spawn_reason


class WorkerStarter:
    def __init__(self, poller: Poller, notify: Callable[[Notice], None]) -> None:
        self._poller = poller
        self._notify = notify
        self._current: _ForkServer | None = None
        self._next: _ForkServer | None = None  # It has new code that is not yet in use.

    def load(self, order: Load) -> None:
        """Imports the app in a new process. Workers keep to the old code until `adopt`."""
        self._close(self._next)
        try:
            server = _ForkServer(order)
        except OSError as error:
            self._notify(LoadFailed(f"No process could be started to import the app: {error}."))
        else:
            self._next = server
            self._poller.watch(server.channel, lambda: self._receive(server))

    def adopt(self) -> None:
        if self._next:
            self._close(self._current)
            self._current = self._next
            self._next = None

    def discard(self) -> None:
        self._close(self._next)
        self._next = None

    def _receive(self, server: _ForkServer) -> None:
        try:
            for answer in server.channel.receive():
                server.answer = answer
                self._notify(answer)
        except EOFError:
            could_fork = server.can_fork
            self._close(server)
            if server.answer is None:
                where = server.source.module or server.source.file
                self._notify(
                    LoadFailed(f"The process that imported {where} died; its output may say why.")
                )
            elif could_fork:
                self._notify(ServerGone())

    def _close(self, server: _ForkServer | None) -> None:
        if server and server.is_open:
            server.is_open = False
            self._poller.forget(server.channel)
            server.channel.close()
            server.lifeline.release()
            tree.kill_one(server.pid, server.started)

    def start(self, child: Child, order: StartWorker, handles: list[int]) -> None:
        server = (order.on_trial and self._next) or self._current
        if server and server.can_fork:
            server.channel.send(order, handles)
            return
        source = server.source if server else None
        encode = msgspec.json.encode
        env = {**os.environ, tree.MARKER: order.marker, SOURCE: encode(source).decode()}
        process = spawn.start_python("fusee.worker.main", handles, env, encode(order).decode())
        ledger.enter(child.slot, spawn.hand_to_reaper(process))

    def close(self) -> None:
        self._close(self._next)
        self._close(self._current)
