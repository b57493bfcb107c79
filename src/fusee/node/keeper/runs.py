"""The commands that the keeper runs: their output, heartbeats and deadlines."""

import os
from collections.abc import Iterator

from fusee.model import limits
from fusee.model.declarations.tasks import job_rules
from fusee.model.environment import of_commands, secrets
from fusee.model.jobs.deadlines import deadline
from fusee.model.jobs.outcome import Beat
from fusee.model.jobs.output import Output
from fusee.model.nodes.messages import CommandNews, StartCommand
from fusee.model.text.cleaning import storable
from fusee.node.keeper import commands, heartbeats
from fusee.node.keeper.children import Child, Children
from fusee.system.clock import ticks
from fusee.system.ipc.pipes import PipeReader
from fusee.system.ipc.poller import Poller
from fusee.system.processes import ledger, spawn
from fusee.system.processes.tree import MARKER

NEWS_EVERY = 0.2  # seconds


class _Run:
    def __init__(
        self, child: Child, order: StartCommand, pipe: PipeReader, word: str, now: float
    ) -> None:
        self.child = child
        self.rules = job_rules(order.options, order.claim.options)
        self.pipe = pipe
        self.word = word
        self.began = now
        self.output: Output | None = Output()  # None once the command has ended
        self.secrets = order.options.get(of_commands.SECRETS, ())
        self.mask = of_commands.mask_for(order.options)
        self.told = 0  # bytes of it that the supervisor has heard of
        self.beat: Beat | None = None
        self.beat_told: Beat | None = None

    def set_deadline(self, last_beat: float) -> None:
        if found := deadline(self.rules, self.began, last_beat):
            ledger.set_deadline(self.child.slot, *found, self.rules.grace)

    def news(self) -> Iterator[CommandNews]:
        size = self.output.size if self.output else 0
        if self.output and (size != self.told or self.beat is not self.beat_told):
            yield CommandNews(self.child.serial, self.output.since(self.told), self.beat)
            self.told, self.beat_told = size, self.beat


class Runs:
    def __init__(self, poller: Poller, children: Children) -> None:
        self._poller = poller
        self._children = children
        self._runs: dict[int, _Run] = {}
        self._left: set[PipeReader] = set()  # held open by what ended commands left running
        self._beats: heartbeats.Receiver | None = None
        self._env = dict(os.environ)  # reading it costs a tenth of a command's start
        self._told_at = 0
        self.has_news = False

    def start(self, child: Child, order: StartCommand) -> None:
        if self._beats is None:
            self._beats = heartbeats.Receiver()
            self._poller.watch(self._beats, self._hear)
        order.options = of_commands.ready_to_start(order.options)
        word = os.urandom(12).hex()
        extra = {
            MARKER: ledger.marker(self._children.key, child.serial),
            **self._beats.variable(word),
        }
        process, pipe = commands.launch(
            order.claim, order.options, extra, child.lifeline, self._env
        )
        ledger.enter(child.slot, spawn.hand_to_reaper(process))
        child.slot[ledger.JOB] = order.claim.id
        run = self._runs[child.serial] = _Run(child, order, pipe, word, self._clock())
        child.grace = run.rules.grace
        run.set_deadline(run.began)
        self._poller.watch(pipe, lambda: self._read(run))

    def _clock(self) -> float:
        return ledger.job_clock(self._children.ledger.keeper)

    def _read(self, run: _Run) -> None:
        """It reads on after the end, so that a daemon left behind is not hit by SIGPIPE."""
        if run.pipe.ended:
            return
        data = run.pipe.read()
        if run.output and data:
            run.output.add(run.mask.feed(data) if run.mask else data)
            self.has_news = True
        if run.pipe.ended:
            self._poller.forget(run.pipe)
            self._left.discard(run.pipe)
            run.pipe.close()

    def close(self) -> None:
        while self._left:
            self._left.pop().abandon()

    def _hear(self) -> None:
        for word, note, done, total in self._beats.receive() if self._beats else ():
            for run in self._runs.values():
                if run.word == word:
                    last = run.beat or Beat(0)
                    if note is not None:
                        note = storable(secrets.hide(note, run.secrets), limits.NOTE)
                    note = last.note if note is None else note
                    done, total = (last.done, last.total) if done is None else (done, total)
                    run.beat, self.has_news = Beat(ticks(), note, done, total), True
                    run.set_deadline(self._clock())

    def news(self) -> Iterator[CommandNews]:
        if self.has_news and ticks() - self._told_at > NEWS_EVERY * 1e6:
            self._told_at, self.has_news = ticks(), False
            for run in self._runs.values():
                yield from run.news()

    def last_news(self, serial: int) -> Iterator[CommandNews]:
        if run := self._runs.get(serial):
            self._read(run)
            if run.output and run.mask:
                run.output.add(run.mask.finish())
            self._hear()
            yield from run.news()
            run.output = None
            del self._runs[serial]
            if not run.pipe.ended:
                self._left.add(run.pipe)
