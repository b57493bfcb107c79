"""Runs jobs in the calling process, through a node's own turns: `app.drain()`."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgspec

from fusee.model.calls.awaiting import awaited
from fusee.model.declarations import pipelines
from fusee.model.declarations.registry import Registry, call_hooks
from fusee.model.declarations.tasks import COMMAND
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.nodes import messages as m
from fusee.model.nodes.hosts import EVERY_HOST
from fusee.model.schedules import loops
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.results import Results
from fusee.node.keeper import direct
from fusee.node.keeper.attempts import CommandAttempt
from fusee.node.settings import Settings
from fusee.node.turns import Turns
from fusee.store.database import Database
from fusee.store.jobs import requests
from fusee.system.clock import ticks
from fusee.worker import capture
from fusee.worker.calls import Calls
from fusee.worker.context import Current, RunningJob, current_async
from fusee.worker.link import Link
from fusee.worker.requests import encode_body, result_of
from fusee.worker.runners.recycling import Recycling
from fusee.worker.runners.slices import SliceRunner

_LEASE = 86400.0  # It is long, because nothing renews it while a job runs.
# A turn can achieve nothing because another node is moving the same jobs, so a few are tried.
_IDLE_TURNS = 20
_NOTHING_RAN = (*kinds.NOT_STARTED, kinds.GO_ON)
Wait = Callable[[Awaitable[Any]], Any]


class _RoomForOne:
    def __init__(self, *, only_if_named: bool = False) -> None:
        self._is_taken = False
        self._only_if_named = only_if_named

    def wanted(self, lane: Lane) -> int:
        return 0 if self._is_taken or self._only_if_named else 1

    def assign(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        if claims:
            self._is_taken = True
        return claims[:1]


class _OwnRequester:
    """Stores a job's steps at once, where a worker would ask its node to."""

    def __init__(self, member: Membership, lock: threading.Lock) -> None:
        self._member = member
        self._lock = lock

    def store(self, job: RunningJob, body: m.RequestBody) -> Any:
        member = self._member
        request = m.JobRequest(0, job.id, job.attempt, 0, 1, encode_body(body))
        with self._lock:
            [answer], _ = member.change(lambda change: requests.store(change, member.id, [request]))
        return msgspec.to_builtins(result_of(job, answer))

    async def store_async(self, job: RunningJob, body: m.RequestBody) -> Any:
        await asyncio.sleep(0)  # The job's other tasks get their turn, as they do in a worker.
        return self.store(job, body)


class _Inline:
    """A job that waits in `result()` has the job that it needs run inside that call."""

    def __init__(
        self,
        registry: Registry,
        member: Membership,
        settings: Settings,
        wait: Wait,
        when_idle: Callable[[], bool],
    ) -> None:
        self._member = member
        self.results = Results()
        self.turns = Turns(member, settings, self.results)
        self.ran = 0
        self._outer_wait = wait
        self._when_idle = when_idle
        self._lock = threading.Lock()  # for transactions, which a job's threads may start too
        self._running: dict[int, Claim] = {}  # each inside the one before it
        self._lenders: set[int] = set()
        self._loop: asyncio.AbstractEventLoop | None = None  # while an async job runs in it
        link = Link(self._hear)
        link.app, link.requester = registry.name, _OwnRequester(member, self._lock)
        calls = Calls(registry, self._wait, interrupt=KeyboardInterrupt)
        self._slices = SliceRunner(link, calls, Recycling(link, m.WorkerLimits()))

    def _hear(self, report: m.Report) -> None:
        match report:
            case m.Printed() if claim := self._running.get(report.job):
                self.results.printed(claim, report.data)
            case m.Heartbeat() if claim := self._running.get(report.job):
                self.results.beat(claim, report.beat)
            case m.EditSchedule():
                self.results.batch.edits.append(report)
            case m.HeldUp():
                self._run_inside(report)

    def _run_inside(self, held_up: m.HeldUp) -> None:
        with self._lock:
            # Only one job runs at a time, so only the innermost may lend, and only once at a time.
            if held_up.job in self._lenders or list(self._running)[-1:] != [held_up.job]:
                return
            self._lenders.add(held_up.job)
        lender = Current.job
        try:
            for claim in self._claim_for(held_up):
                context = contextvars.copy_context()
                context.run(current_async.set, None)
                context.run(self.run, claim)
                self._claim_for(m.HeldUp(held_up.job, 0, 0))  # which records how it went
        finally:
            Current.job = lender
            self._lenders.discard(held_up.job)

    def _claim_for(self, held_up: m.HeldUp) -> list[Claim]:
        with self._lock:
            self.results.batch.holdups.append(held_up)
            turn = self.turns.take(self.turns.look(), partial(_RoomForOne, only_if_named=True))
            if turn and not turn.did_something:
                self._when_idle()
        return turn.change.claimed if turn else []

    def _wait(self, work: Awaitable[Any]) -> Any:
        job, outer_loop = Current.job, self._loop

        async def as_job() -> Any:
            self._loop = asyncio.get_running_loop()
            token = current_async.set(job)  # Its tasks go on while another job runs inside it.
            try:
                return await work
            finally:
                current_async.reset(token)
                self._loop = outer_loop

        if outer_loop is None:
            return self._outer_wait(as_job())
        return asyncio.run_coroutine_threadsafe(_caught(as_job()), outer_loop).result()()

    def run(self, claim: Claim) -> None:
        self._running[claim.id] = claim
        started = ticks()
        task = self._member.catalog.known[claim.task]
        claim.start_by = None  # It starts at once, and the clock may be one that a test moves.
        outcome = Outcome(kinds.INTERRUPTED, "interrupted: app.drain() was cut short")
        try:
            if task.kind == COMMAND:
                outcome = self._command(claim, task.options)
            elif task.pipeline:
                outcome = Outcome(kinds.GO_ON)
            else:
                outcome = self._slices.attempt(claim)
        finally:
            del self._running[claim.id]
            self.results.ended(claim, outcome, started, ticks())
        if outcome.kind not in _NOTHING_RAN:
            self.ran += 1

    def _command(self, claim: Claim, options: dict[str, Any]) -> Outcome:
        if claim.schedule and loops.is_outside_window(claim, ticks() + self.results.offset):
            return Outcome(kinds.AGAIN)
        return direct.run(claim, options, self._keep)

    def _keep(self, attempt: CommandAttempt) -> None:
        if attempt.output:
            self.results.command_printed(attempt.claim, attempt.output.since(0))
        if attempt.beat:
            self.results.beat(attempt.claim, attempt.beat)


def drain(
    registry: Registry,
    database: Database,
    settings: Settings,
    wait: Wait | None = None,
    when_idle: Callable[[], bool] = lambda: False,
) -> int:
    """How many attempts ran. Nothing here can end a job, so timeouts do not apply.

    `when_idle` may make more work, and says whether it has.
    """
    pipelines.check(registry.declarations())
    member = _join(database, settings.queues)
    with _event_loop() as own_wait, capture.captured():
        wait = wait or own_wait
        inline = _Inline(registry, member, settings, wait, when_idle)
        turns = inline.turns
        try:
            member.recover()
            turns.knowledge.declare(registry.declarations())
            call_hooks(registry.on_start, wait)
            # Later times are not fired, or a quick schedule would never let it end.
            until = turns.look().now
            idle_turns = 0
            while idle_turns < _IDLE_TURNS:
                found = turns.look()
                if not found.next_schedule or found.next_schedule > until:
                    turns.fires = False
                turn = turns.take(found, _RoomForOne)
                if turn is None:
                    if when_idle():
                        continue
                    break
                has_moved = turn.did_something or found.is_due(found.next_rate)
                idle_turns = 0 if has_moved else idle_turns + 1
                for claim in turn.change.claimed:
                    inline.run(claim)
            call_hooks(registry.on_stop, wait)
        finally:
            turns.claims = turns.fires = False
            turns.take(turns.look(), _RoomForOne)
            member.leave()
    return inline.ran


def declare(registry: Registry, database: Database) -> None:
    """Stores the tasks and schedules as a starting node would, and runs nothing."""
    member = _join(database, None)
    try:
        member.declare(registry.declarations())
    finally:
        member.leave()


def _join(database: Database, queues: frozenset[str] | None) -> Membership:
    info: dict[str, Any] = {"workers": 1, "queues": queues and sorted(queues)}
    if database.is_sandbox:
        info["labels"] = [EVERY_HOST]
    member = Membership(database, _LEASE, info)
    member.join()
    return member


async def drain_in_this_loop(drain_with: Callable[[Wait], int]) -> int:
    """Drains in a thread. Async jobs come back to the caller's loop, where its pools belong."""
    loop = asyncio.get_running_loop()
    is_cancelled = False

    def wait(work: Awaitable[Any]) -> Any:
        if is_cancelled:
            raise KeyboardInterrupt
        return asyncio.run_coroutine_threadsafe(_caught(work), loop).result()()

    try:
        return await asyncio.to_thread(drain_with, wait)
    finally:
        is_cancelled = True


async def _caught(work: Awaitable[Any]) -> Callable[[], Any]:
    """A function that gives the work's result, for another thread to call."""
    try:
        value = await work
    except (SystemExit, KeyboardInterrupt) as error:  # Out of a task they would stop the loop.
        return partial(_raise, error)
    return lambda: value


def _raise(error: BaseException) -> None:
    raise error


@contextlib.contextmanager
def _event_loop() -> Iterator[Wait]:
    """In a thread, since the caller may be inside a loop of its own."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    with ThreadPoolExecutor(1) as thread:
        try:
            yield lambda work: thread.submit(
                runner.run, awaited(work), context=contextvars.copy_context()
            ).result()
        finally:
            thread.submit(runner.close).result()
