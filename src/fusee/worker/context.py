"""What a job sees of itself: `fusee.current()`."""

import math
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, cast, overload

import msgspec

from fusee.errors import UsageError
from fusee.locks.common import events
from fusee.model import limits
from fusee.model import options as opts
from fusee.model.calls import masks
from fusee.model.declarations.tasks import JobRules
from fusee.model.environment import secrets
from fusee.model.jobs.deadlines import Deadline, deadline
from fusee.model.jobs.outcome import Beat, Claim
from fusee.model.jobs.raises import Abort, Snooze
from fusee.model.nodes.messages import EditSchedule, Heartbeat, Printed, RequestBody
from fusee.model.schedules import plans
from fusee.model.text.cleaning import storable
from fusee.system.clock import ticks
from fusee.system.processes import ledger
from fusee.timing.durations import Duration
from fusee.timing.moments import SECOND, from_micros
from fusee.worker.durable import waits
from fusee.worker.link import Link

if TYPE_CHECKING:
    import fusee
    from fusee.worker.batches import BatchCall
    from fusee.worker.default_connection import Transactions
    from fusee.worker.durable.calls import DurableCalls
    from fusee.worker.spawn_records import SpawnedWork

P = ParamSpec("P")
R = TypeVar("R")
_CHUNK = 32 * 1024
_ORDER_PATIENCE = 1.0  # For this many seconds a line waits behind what a subprocess has printed.


class BatchItem(NamedTuple):
    """The job of one item of a batch."""

    id: int
    attempt: int
    meta: dict[str, Any]


class RunningJob:
    """One attempt of a job, seen from inside."""

    # Most jobs touch none of these, so they cost nothing until they are set.
    _partial_line = b""  # This is output that has no line end yet.
    _mask: secrets.StreamMask | None = None
    _read_child_output: Callable[[], None] | None = None
    _beat = Beat(0)
    _last_ring = 0
    _rescheduled: Snooze | None = None
    _reads_stopping = False
    _asked_to_stop = False
    _has_ended = False  # An async job's leftover tasks and threads still see it after its end.
    _began = 0.0
    _spawned: "SpawnedWork | None" = None
    _batch: "BatchCall | None" = None
    _is_awaiting = False  # A plain function has returned an awaitable, and the loop now runs it.
    _deadline: Deadline | None = None
    _durable: "DurableCalls | None" = None
    _transactions: "Transactions | None" = None
    _locks: tuple[str, ...] = ()  # These are the names of those that it holds outside its steps.
    _watch: Callable[["RunningJob"], None] | None = None

    def __init__(self, link: Link, claim: Claim, rules: JobRules) -> None:
        self._link = link
        self._claim = claim
        self._rules = rules

    @property
    def id(self) -> int:
        return self._claim.id

    @property
    def task(self) -> str:
        return self._claim.task

    @property
    def attempt(self) -> int:
        """Counted from 1."""
        return self._claim.attempt

    @property
    def due(self) -> datetime:
        """The time that it was meant to start."""
        return from_micros(self._claim.slot or self._claim.due)

    @property
    def queue(self) -> str:
        return self._claim.queue

    @property
    def meta(self) -> dict[str, Any]:
        """What has travelled with it, or with all of a batch. The jobs that it enqueues get it."""
        meta = _decode_meta(self._claim.meta)
        for text in {item.meta for item in self._claim.followers or ()}:
            other = _decode_meta(text)
            meta = {key: value for key, value in meta.items() if (key, value) in other.items()}
        return meta

    @property
    def batch(self) -> list[BatchItem]:
        """The job of each item that a batch's function was given, in the same order."""
        if self._batch is None:
            raise UsageError(f"{self.task} is no batch, so its job has no items; use @app.batch.")
        return [
            BatchItem(one.id, one.attempt, _decode_meta(one.meta)) for one in self._batch.called
        ]

    @property
    def stopping(self) -> bool:
        """True once the job should wrap up. A job that reads this is given its grace to do so."""
        self._reads_stopping = True
        return self._should_stop()

    @property
    def schedule(self) -> "OwnSchedule | None":
        if self._claim.schedule is None:
            return None
        return OwnSchedule(self._link, self._claim.schedule_name)

    def heartbeat(self, note: object = None) -> None:
        """Shows that the job is alive, and how far it has come."""
        last = self._beat
        text = last.note if note is None else storable(self._hide(str(note)), limits.NOTE)
        self._report_beat(Beat(ticks(), text, last.done, last.total))

    def progress(self, done: float, total: float | None = None) -> None:
        """A heartbeat with numbers."""
        whole = self._beat.total if total is None else _finite(total)
        self._report_beat(Beat(ticks(), self._beat.note, _finite(done), whole))

    def log(self, text: object) -> None:
        """Adds a line to this attempt's output."""
        self._print(self._hide(f"{text}\n").encode(errors="backslashreplace"))

    def reschedule(self, when: Duration | datetime) -> None:
        """Once the task returns, the job waits and runs again. It uses no retry."""
        self._rescheduled = Snooze(when)

    # Durable functions. After a crash, a retry or a wait, the function runs again from its top,
    # and each of these calls that had finished returns what it has stored.

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the function, unless it has returned before. Its result is committed first."""
        return cast(R, self._durable_calls().step(name, function, args, kwargs))

    @overload
    async def astep(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def astep(
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def astep(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await self._durable_calls().step_async(name, function, args, kwargs)

    def sleep(self, name: str, until: Duration | datetime) -> None:
        """Waits for a duration or until a time, as a row that needs no worker."""
        self._durable_calls().wait(waits.sleep(name, until))

    async def asleep(self, name: str, until: Duration | datetime) -> None:
        await self._durable_calls().wait_async(waits.sleep(name, until))

    def wait_for(
        self, signal: str | Iterable[str], timeout: Duration | datetime | None = None
    ) -> Any:
        """The value of the next signal of this name. For a list of names, `(name, value)`."""
        return self._durable_calls().wait(waits.signal(signal, timeout))

    async def await_for(
        self, signal: str | Iterable[str], timeout: Duration | datetime | None = None
    ) -> Any:
        return await self._durable_calls().wait_async(waits.signal(signal, timeout))

    # A Step is a tuple, and so is iterable itself.
    @overload
    def run(self, name: str, steps: "fusee.Step[R]") -> R: ...
    @overload
    def run(self, name: str, steps: "Iterable[fusee.Step[R]]") -> list[R]: ...
    def run(self, name: str, steps: object) -> Any:
        """Enqueues one `task.step(…)` or a list of them, once, and waits for their results."""
        return self._durable_calls().wait(waits.children(self._link.app, name, steps))

    @overload
    async def arun(self, name: str, steps: "fusee.Step[R]") -> R: ...
    @overload
    async def arun(self, name: str, steps: "Iterable[fusee.Step[R]]") -> list[R]: ...
    async def arun(self, name: str, steps: object) -> Any:
        wait = waits.children(self._link.app, name, steps)
        return await self._durable_calls().wait_async(wait)

    def _durable_calls(self) -> "DurableCalls":
        if self._durable is None:
            from fusee.worker.durable.calls import DurableCalls

            if self._batch:
                raise Abort(
                    f"{self.task} is a batch, whose items may be grouped differently in a retry, "
                    "so it cannot have steps or waits. Enqueue a task that has them."
                )
            if (requester := self._link.requester) is None:
                raise UsageError("A process that a job has forked cannot take the job's steps.")

            # What a step has enqueued is committed first, or a crash would lose it for good.
            def ask(body: RequestBody) -> Any:
                self._commit_here()
                return requester.store(self, body)

            async def ask_async(body: RequestBody) -> Any:
                await self._commit_here_async()
                return await requester.store_async(self, body)

            calls = DurableCalls(
                self._claim, ask, ask_async, lambda: self._asked_to_stop, lambda: self._locks
            )
            # Two of the job's threads may have come this far.
            vars(self).setdefault("_durable", calls)
        return cast("DurableCalls", self._durable)

    def _join(self, connection: object, default: Callable[[], Any]) -> None:
        """It is about to write through the app's default connection."""
        from fusee.worker.default_connection import Transactions

        if not self._has_ended:
            vars(self).setdefault("_transactions", Transactions()).add(connection, default)

    def _commit_here(self) -> None:
        """Commits what this thread or task has left open on the app's default connection."""
        for commit in self._transactions.commit(only_here=True) if self._transactions else ():
            cast(Coroutine[Any, Any, Any], commit).close()
            raise Abort("The app's default connection is async; use `await job.astep(…)`.")

    async def _commit_here_async(self) -> None:
        for commit in self._transactions.commit(only_here=True) if self._transactions else ():
            await commit

    @cached_property
    def _secrets(self) -> list[str]:
        return masks.secrets_of(self._claim)

    def _hide(self, text: str) -> str:
        """Keeps its secret arguments and variables out of an error or a log record."""
        return secrets.hide(text, self._secrets)

    def _hide_in_stream(self, data: bytes) -> bytes:
        """What may be the start of a secret is held back until the next write, or the job's end."""
        self._mask = self._mask or secrets.StreamMask(self._secrets)
        return self._mask.feed(data)

    def _finish_output(self) -> None:
        self._print(self._mask.finish() if self._mask else b"", flush=True)

    def _should_stop(self) -> bool:
        return (
            self._asked_to_stop
            or self._link.terminating
            or bool(self._link.keeper[ledger.DRAINING])
        )

    def _report_beat(self, beat: Beat) -> None:
        self._beat = beat
        self._link.report(Heartbeat(self.id, beat))
        if beat.at - self._last_ring > SECOND // 10:
            self._last_ring = beat.at
            self._link.ring()
        if self._rules.stall:
            self._set_deadline(self._link.clock())

    def _start_clock(self) -> None:
        self._began = self._link.clock()
        self._set_deadline(self._began)

    def _set_deadline(self, last_beat: float) -> None:
        if self._watch:
            self._deadline = deadline(self._rules, self._began, last_beat)
            self._watch(self)

    def _print(self, data: bytes, *, flush: bool = False) -> None:
        data = self._partial_line + data
        if not (flush or data.endswith(b"\n") or len(data) > _CHUNK):
            self._partial_line = data
            return
        self._partial_line = b""
        if self._read_child_output:
            self._read_child_output()
        elif Current.job is self:
            self._link.wait_until_output_is_read(_ORDER_PATIENCE)
        self._report_output(data)

    def _report_output(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            self._link.report(Printed(self.id, data[start : start + _CHUNK]))


def _decode_meta(text: str | None) -> dict[str, Any]:
    meta: dict[str, Any] = msgspec.json.decode(text or "{}")
    return meta


def _finite(number: float) -> float | None:
    """MySQL stores no NaN or infinity, and would refuse the node's whole turn."""
    return value if math.isfinite(value := float(number)) else None


class OwnSchedule:
    """The schedule that made the running job. Changes take effect within a second."""

    def __init__(self, link: Link, name: str) -> None:
        self._link = link
        self.name = name

    def edit(self, **options: Any) -> None:
        """Changes options as an operator would, such as `every="5m"`."""
        changes = opts.parse(options, (*plans.OPTIONS, *opts.LOOP))
        if rule := opts.merged(opts.only(changes, opts.RULE)):
            # A window or a zone can be checked only as part of a rule that also has times.
            timed = rule if "every" in rule or "cron" in rule else {"every": 60, **rule}
            changes |= opts.only(plans.check_rule(timed), rule)
        self._link.report(EditSchedule(self.name, changes))
        self._link.ring()

    def off(self) -> None:
        self.edit(enabled=False)


class Current:
    job: RunningJob | None = None  # A synchronous worker runs one job, which all its threads see.


current_async: ContextVar[RunningJob | None] = ContextVar("fusee_job", default=None)


def running() -> RunningJob | None:
    return current_async.get() or Current.job


def _note_lock(name: str, is_held: bool) -> None:
    if (job := running()) is None:
        return
    names = list(job._locks)
    if is_held and not (job._durable and job._durable.is_inside_step()):
        names.append(name)
    elif not is_held and name in names:
        names.remove(name)
    job._locks = tuple(names)


events.watchers.append(_note_lock)


def own_slot(job: RunningJob) -> "memoryview[float] | None":
    """None in a job's forked child, which sees its parent's slot, and where no keeper watches."""
    return job._link.slot if job._link.slot[ledger.PID] == os.getpid() else None


def current() -> RunningJob:
    """The job that is running."""
    if (job := running()) is None:
        raise UsageError(
            "fusee.current() was called outside a job. Enqueue the task, and in a test run it "
            "with app.drain()."
        )
    return job
