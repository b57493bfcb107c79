"""Runs jobs in the calling process, through a node's own turns: `app.drain()`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fusee.model import messages as m
from fusee.model import outcome as kinds
from fusee.model.outcome import Claim, Outcome
from fusee.model.registry import Registry
from fusee.model.tasks import COMMAND
from fusee.node import commands
from fusee.node.membership import Membership
from fusee.node.results import Results
from fusee.node.settings import Settings
from fusee.node.turns import Turn, Turns
from fusee.store.database import Database
from fusee.system.clock import ticks
from fusee.system.pipes import wait_for
from fusee.worker import capture
from fusee.worker.calls import Calls
from fusee.worker.link import Link
from fusee.worker.slices import SliceRunner, Wear

_LEASE = 86400.0  # nothing renews it while a job runs


class _OneSeat:
    taken = False

    def wanted(self, lane: str) -> int:
        return int(not self.taken)

    def place(self, lane: str, claims: list[Claim]) -> list[Claim]:
        self.taken |= bool(claims)
        return claims[:1]

    def may_start_suspect(self) -> bool:
        return True


class _Inline:
    def __init__(self, registry: Registry, member: Membership, runner: asyncio.Runner) -> None:
        self._member = member
        self._runner = runner
        self.results = Results()
        link = Link(self._hear)
        self._slices = SliceRunner(link, Calls(registry, self.wait), Wear(link, m.WorkerLimits()))

    def wait(self, work: Awaitable[Any]) -> Any:
        async def result() -> Any:
            return await work

        with ThreadPoolExecutor(1) as thread:  # the caller may be inside a loop of its own
            return thread.submit(lambda: self._runner.run(result())).result()

    def _hear(self, report: m.Report) -> None:
        match report:
            case m.Printed():
                self.results.printed(self._claim, report.data)
            case m.Heartbeat():
                self.results.beat(self._claim, report.beat)
            case m.EditSchedule():
                self.results.batch.edits.append(report)

    def run(self, claim: Claim) -> Outcome:
        self._claim, started, task = claim, ticks(), self._member.known[claim.task]
        outcome = Outcome(kinds.INTERRUPTED, "interrupted: app.drain() was cut short")
        try:
            outcome = (
                self._command(claim, task.options)
                if task.kind == COMMAND
                else self._slices.attempt(claim)[0]
            )
        finally:
            self.results.ended(claim, outcome, started, ticks())
        return outcome

    def _command(self, claim: Claim, options: dict[str, Any]) -> Outcome:
        try:
            process, pipe = commands.launch(claim, options, {}, None)
        except OSError as error:
            return commands.not_started(error, options)
        with contextlib.closing(pipe):
            while not pipe.ended:
                over = process.poll() is not None
                wait_for(pipe.fileno(), 0 if over else 0.05)
                if data := pipe.read():
                    self.results.printed(claim, data)
                if over:
                    break
        return commands.outcome_of(process.wait(), options, self.results.output_of(claim))


def drain(registry: Registry, database: Database, settings: Settings) -> int:
    """How many attempts ran. Nothing here can end a job, so timeouts do not apply."""
    member = Membership(database, _LEASE, {"workers": 1, "queues": None})
    member.join()
    ran = 0
    with _event_loop() as runner, capture.captured():
        inline = _Inline(registry, member, runner)
        turns = Turns(member, settings, inline.results)
        try:
            member.recover()
            turns.declare(registry.declarations())
            _call_hooks(registry.on_start, inline)
            until = turns.look().now  # else a quick schedule or loop would never let it end
            while True:
                found = turns.look()
                turns.fires &= (found.next_schedule or until + 1) <= until
                turn = turns.take(found, _OneSeat)
                if not isinstance(turn, Turn) or not (
                    turn.did_something or found.is_due(found.next_hold)
                ):
                    break
                ran += sum(inline.run(claim).kind != kinds.KEYED for claim in turn.change.claimed)
            _call_hooks(registry.on_stop, inline)
        finally:
            turns.claims = turns.fires = False
            turns.take(turns.look(), _OneSeat)
            member.leave()
    return ran


@contextlib.contextmanager
def _event_loop() -> Iterator[asyncio.Runner]:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    try:
        yield runner
    finally:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(runner.close).result()


def _call_hooks(hooks: list[Any], inline: _Inline) -> None:
    for hook in hooks:
        if isinstance(value := hook(), Awaitable):
            inline.wait(value)
