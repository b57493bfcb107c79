"""Starts workers: through a fork server where there is one, and else as new Python processes."""

import contextlib
import os
from collections.abc import Callable

import msgspec

from fusee.model.messages import (
    SOURCE,
    Load,
    Loaded,
    LoadFailed,
    Notice,
    ServerGone,
    Source,
    StartWorker,
)
from fusee.node.keeper.children import Child
from fusee.system.ipc.channel import Channel, channel_pair
from fusee.system.ipc.poller import Poller
from fusee.system.processes import ledger, spawn, tree
from fusee.system.processes.identity import start_time


class _Server:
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
    def forks(self) -> bool:
        return self.is_open and isinstance(self.answer, Loaded) and not self.answer.spawn_reason


class WorkerStarter:
    def __init__(self, poller: Poller, tell: Callable[[Notice], None]) -> None:
        self._poller = poller
        self._tell = tell
        self._current: _Server | None = None
        self._next: _Server | None = None  # loaded, or loading, but not yet adopted

    @property
    def source(self) -> Source | None:
        return self._current.source if self._current else None

    def load(self, order: Load) -> None:
        self._close(self._next)
        try:
            server = self._next = _Server(order)
        except OSError as error:
            self._tell(LoadFailed(f"No process could be started to import the app: {error}."))
        else:
            self._poller.watch(server.channel, lambda: self._hear(server))

    def adopt(self) -> None:
        if self._next:
            self._close(self._current)
            self._current, self._next = self._next, None

    def _hear(self, server: _Server) -> None:
        try:
            for answer in server.channel.receive():
                server.answer = answer
                self._tell(answer)
        except EOFError:
            forked = server.forks
            self._close(server)
            if server.answer is None:
                where = server.source.module or server.source.file
                self._tell(
                    LoadFailed(f"The process that imported {where} died; its output may say why.")
                )
            elif forked:
                self._tell(ServerGone())

    def _close(self, server: _Server | None) -> None:
        if server and server.is_open:
            server.is_open = False
            self._poller.forget(server.channel)
            server.channel.close()
            server.lifeline.release()
            tree.kill_one(server.pid, server.started)

    def start(self, child: Child, order: StartWorker, handles: list[int]) -> None:
        if self._current and self._current.forks:
            self._current.channel.send(order, handles)
            return
        encode = msgspec.json.encode
        env = {**os.environ, tree.MARKER: order.marker, SOURCE: encode(self.source).decode()}
        process = spawn.start_python("fusee.worker.main", handles, env, encode(order).decode())
        ledger.enter(child.slot, spawn.hand_to_reaper(process))

    def close(self) -> None:
        self._close(self._next)
        self._close(self._current)
