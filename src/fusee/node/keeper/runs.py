"""The commands that the keeper runs: their pipes, heartbeats and news."""

import os
from collections.abc import Callable
from typing import NamedTuple

from fusee.model.commands import scanner
from fusee.model.environment import of_commands
from fusee.model.nodes.messages import Dismiss, Exited, Notice, ResidentSlice, StartCommand
from fusee.node.keeper import commands, heartbeats
from fusee.node.keeper.children import Child, Children
from fusee.node.keeper.processes import CommandProcess, Surroundings
from fusee.node.keeper.residents import Resident
from fusee.system.clock import ticks
from fusee.system.ipc.pipes import PipeReader
from fusee.system.ipc.poller import HANDLED, Poller
from fusee.system.processes import ledger, spawn
from fusee.system.processes.tree import MARKER
from fusee.timing.moments import SECOND

_NEWS_EVERY = 0.2  # seconds


class _Stream(NamedTuple):
    pipe: PipeReader
    serial: int
    take: Callable[[bytes], bool | None]  # True if the keeper has nothing more to do about it


class Runs:
    def __init__(
        self, poller: Poller, children: Children, notify: Callable[[Notice], None]
    ) -> None:
        self._poller = poller
        self._children = children
        self._notify = notify
        self._surroundings = Surroundings(children, notify, self._read_all)
        self._processes: dict[int, CommandProcess] = {}
        self._residents: dict[int, Resident] = {}
        self._streams: dict[int, list[_Stream]] = {}
        self._left: set[PipeReader] = set()  # held open by what ended commands left running
        self._orders: list[ResidentSlice | Dismiss] = []
        self._beats: heartbeats.Receiver | None = None
        self._env = dict(os.environ)  # reading it costs a tenth of a command's start
        self._told_at = 0
        self._has_news = False

    def start(self, child: Child, order: StartCommand) -> None:
        if self._beats is None:
            self._beats = heartbeats.Receiver()
            self._poller.watch(self._beats, self._hear)
        order.options = of_commands.ready_to_start(order.options)
        kind = Resident if order.options.get("resident") else CommandProcess
        process = kind(child, order, self._surroundings)
        extra = {
            MARKER: ledger.marker(self._children.key, child.serial),
            scanner.VARIABLE: process.reply_token,
            **self._beats.variable(process.heartbeat_token),
        }
        try:
            launched = commands.launch(
                order.claim, order.options, extra, child.lifeline, self._env, process.input
            )
        except OSError:
            if process.input:
                process.input.release()
            raise
        ledger.enter(child.slot, spawn.hand_to_reaper(launched.process))
        self._processes[child.serial] = process
        if isinstance(process, Resident):
            self._residents[child.serial] = process
        self._streams[child.serial] = []
        self._watch(_Stream(launched.output, child.serial, process.printed))
        if launched.errors:
            self._watch(_Stream(launched.errors, child.serial, process.printed_aside))
        process.start()

    def _watch(self, stream: _Stream) -> None:
        self._streams[stream.serial].append(stream)
        self._poller.watch(stream.pipe, lambda: self._read(stream))

    def _read(self, stream: _Stream) -> object:
        """It reads on after the end, so that a daemon left behind is not hit by SIGPIPE."""
        pipe, serial, take = stream
        if pipe.ended:
            return None
        data = pipe.read()
        if pipe.ended:
            self._poller.forget(pipe)
            self._left.discard(pipe)
            pipe.close()
            if resident := self._residents.get(serial):
                resident.note_end_of_output()
        elif data and serial in self._processes:
            self._has_news = True
            return HANDLED if take(data) else None
        return None

    def _read_all(self, process: CommandProcess) -> None:
        for stream in self._streams[process.child.serial]:
            self._read(stream)

    def close(self) -> None:
        while self._left:
            self._left.pop().abandon()

    def _hear(self) -> None:
        for token, note, done, total in self._beats.receive() if self._beats else ():
            for process in self._processes.values():
                if process.heartbeat_token == token:
                    process.heard(note, done, total)
                    self._has_news = True

    def order(self, order: ResidentSlice | Dismiss) -> None:
        """It waits for `serve_residents`, so that no job is handed out while the node is frozen."""
        self._orders.append(order)

    def withdraw(self, serial: int, job: int) -> None:
        if resident := self._residents.get(serial):
            resident.withdraw(job)

    def serve_residents(self) -> float | None:
        """Returns the seconds until it must be called again."""
        orders, self._orders = self._orders, []
        for order in orders:
            if resident := self._residents.get(order.serial):
                if isinstance(order, ResidentSlice):
                    resident.give(order)
                else:
                    resident.dismiss()
        now = ticks()
        waits = [resident.check(now) for resident in self._residents.values()]
        return min((wait for wait in waits if wait is not None), default=None)

    def send_news(self) -> None:
        if self._has_news and ticks() - self._told_at > _NEWS_EVERY * SECOND:
            self._told_at, self._has_news = ticks(), False
            for process in self._processes.values():
                if news := process.news():
                    self._notify(news)

    def seconds_until_news(self) -> float | None:
        return _NEWS_EVERY if self._has_news else None

    def note_exit(self, child: Child) -> None:
        if process := self._processes.get(child.serial):
            assert child.exit_code is not None
            process.note_exit(child.exit_code)

    def report_end(self, exited: Exited) -> None:
        """For any child, of which only a command has more to tell."""
        if (process := self._processes.get(exited.serial)) is None:
            self._notify(exited)
            return
        self._read_all(process)
        self._hear()
        del self._processes[exited.serial]
        self._residents.pop(exited.serial, None)
        self._left |= {pipe for pipe, _, _ in self._streams.pop(exited.serial) if not pipe.ended}
        process.report_end(exited)
