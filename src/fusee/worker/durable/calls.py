"""Runs a job's steps and waits, or replays them, and has its node store them."""

import contextlib
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import msgspec

from fusee.errors import JobFailed, SignalTimeout
from fusee.model.calls.awaiting import is_pending
from fusee.model.declarations.tasks import job_options
from fusee.model.jobs.outcome import Claim
from fusee.model.jobs.raises import Terminated
from fusee.model.jobs.steps import StepKind, StepStatus, StoredStep
from fusee.model.nodes.messages import OpenWait, ReadSteps, RequestBody, SaveStep
from fusee.model.options import check_name
from fusee.model.schedules.plans import is_loop
from fusee.system.clock import ticks
from fusee.timing.typed import shown
from fusee.worker.durable import results
from fusee.worker.durable.replay import Replay
from fusee.worker.durable.results import StepError
from fusee.worker.durable.waits import Wait

if TYPE_CHECKING:
    import asyncio

# So many rounds of the event loop let a task hear of another's end, and come to its next step.
_QUIET_ROUNDS = 10
_inside: ContextVar[tuple[int, str] | None] = ContextVar("fusee_step", default=None)  # job and step


class DurableCalls:
    def __init__(
        self,
        claim: Claim,
        ask: Callable[[RequestBody], Any],
        ask_async: Callable[[RequestBody], Awaitable[Any]],
        is_told_to_end: Callable[[], bool],
        held_locks: Callable[[], Sequence[str]],
    ) -> None:
        if claim.schedule and is_loop(job_options({}, claim.options)):
            raise StepError(
                f"{claim.task} is a loop, whose calls all share one job, so it has no steps and "
                "cannot wait. Let it enqueue a task that does."
            )
        self._job = claim.id
        self._ask = ask
        self._ask_async = ask_async
        self._is_told_to_end = is_told_to_end
        self._held_locks = held_locks
        self.replay = Replay()
        if claim.steps is not None or (claim.attempt == 1 and not claim.resumes):
            self.replay.load(claim.steps or ())
        self._busy = 0  # async calls that are under way, other than waits that cannot end yet
        self._not_busy: asyncio.Event | None = None

    def is_inside_step(self) -> bool:
        return (inside := _inside.get()) is not None and inside[0] == self._job

    def _load(self) -> None:
        if not self.replay.is_loaded:
            self.replay.load(msgspec.convert(self._ask(ReadSteps()), list[StoredStep]))

    async def _load_async(self) -> None:
        if not self.replay.is_loaded:
            self.replay.load(msgspec.convert(await self._ask_async(ReadSteps()), list[StoredStep]))

    def _go_on_unwinding(self) -> None:
        """A step in a `finally` must not run at a shutdown or a timeout, since the job goes on."""
        error = sys.exception()
        is_cancel = error and not isinstance(error, Exception) and self._is_told_to_end()
        if error and (isinstance(error, Terminated) or is_cancel):
            raise error

    # Steps.

    def step(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._load()
        key, reader = self._begin_step(name, function)
        if not (step := self.replay.replayed(key)):
            with self._running(key, name) as place:
                began, value = ticks(), function(*args, **kwargs)
                if is_pending(value):
                    _refuse_awaitable(name, value)
                result = results.encode(name, value, reader)
                self._ask(SaveStep(key, name, place, ticks() - began, result))
            step = self.replay.keep(StoredStep(key, StepKind.CALL, StepStatus.DONE, place, result))
        return results.decode(name, step.result or "null", reader)

    async def step_async(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        with self._being_busy():
            await self._load_async()
            key, reader = self._begin_step(name, function)
            if not (step := self.replay.replayed(key)):
                with self._running(key, name) as place:
                    began, value = ticks(), function(*args, **kwargs)
                    if is_pending(value):
                        value = await value
                    result = results.encode(name, value, reader)
                    await self._ask_async(SaveStep(key, name, place, ticks() - began, result))
                step = self.replay.keep(
                    StoredStep(key, StepKind.CALL, StepStatus.DONE, place, result)
                )
        return results.decode(name, step.result or "null", reader)

    def _begin_step(self, name: str, function: object) -> tuple[int, Any]:
        check_name(name, "The step's name")
        self._go_on_unwinding()
        if self.replay.is_leaving_for_wait(sys.exception()):
            raise StepError(
                f"The step {name!r} is in a `finally`, a `with` or a bare `except` around a wait, "
                "where a cancel would skip it. Take it after the wait, and also in the task's "
                "on_failure handler, which runs after a failure or a cancel."
            )
        if not callable(function):
            _close(function)
            raise StepError(
                f"The step {name!r} got {shown(function)}, and not a function. Pass the function "
                "and then its arguments, without calling it: job.step(name, function, argument)."
            )
        return self.replay.begin(StepKind.CALL, name), results.reader_for(function)

    @contextlib.contextmanager
    def _running(self, key: int, name: str) -> Iterator[int]:
        token = _inside.set((self._job, name))
        try:
            yield self.replay.check_room(key, name)
        except BaseException:
            self.replay.give_up(key)
            raise
        finally:
            _inside.reset(token)

    # Waits.

    def wait(self, wait: Wait) -> Any:
        self._load()
        if not (step := self._begin_wait(wait.request)):
            with wait.sending(is_new=wait.request.key not in self.replay.stored) as request:
                step = self._keep(self._ask(request))
        return self._value(wait, step)

    async def wait_async(self, wait: Wait) -> Any:
        with self._being_busy():
            await self._load_async()
            if not (step := self._begin_wait(wait.request)):
                with wait.sending(is_new=wait.request.key not in self.replay.stored) as request:
                    step = self._keep(await self._ask_async(request))
        if step.status == StepStatus.WAITING:
            try:
                await self._until_quiet()
            except BaseException:  # It has lost a race with another of the job's tasks.
                if not self.replay.is_suspended:
                    self.replay.waits.pop(step.key)
                raise
        return self._value(wait, step)

    def _begin_wait(self, request: OpenWait) -> StoredStep | None:
        """The stored step, if the wait is over. Otherwise the request is ready to be sent."""
        self._go_on_unwinding()
        if (inside := _inside.get()) and self.is_inside_step():
            raise StepError(
                f"The step {inside[1]!r} waits, so its work before the wait would be done again. "
                "Wait between steps, and not inside one."
            )
        if request.kind is StepKind.SIGNAL:
            request.key = self.replay.begin_signal(request.signals)
        else:
            request.key = self.replay.begin(request.kind, request.name)
        if step := self.replay.replayed(request.key):
            return step
        if locks := self._held_locks():
            raise StepError(
                f"The wait {request.name!r} is inside the lock {locks[0]!r}, which a "
                "waiting job cannot hold. Take the lock inside a step. To keep other jobs out "
                "during a wait, give the task `ordered=True` and a key."
            )
        request.place = self.replay.check_room(request.key, request.name)
        return None

    def _keep(self, answer: object) -> StoredStep:
        return self.replay.keep(msgspec.convert(answer, StoredStep))

    def _value(self, wait: Wait, step: StoredStep) -> Any:
        if step.status == StepStatus.WAITING:
            raise self.replay.suspend()
        if step.status == StepStatus.FAILED:
            kind = SignalTimeout if step.kind == StepKind.SIGNAL else JobFailed
            raise self.replay.failure(step.key, kind(step.error))
        return wait.read(step.result or "null")

    @contextlib.contextmanager
    def _being_busy(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            if not self._busy and self._not_busy:
                self._not_busy.set()
                self._not_busy = None

    async def _until_quiet(self) -> None:
        """Steps that run beside a wait would be cut off, so the job is suspended after them."""
        import asyncio

        rounds = 0
        while rounds < _QUIET_ROUNDS and not self.replay.is_suspended:
            if self._busy:
                self._not_busy = self._not_busy or asyncio.Event()
                await self._not_busy.wait()
                rounds = 0
            else:
                await asyncio.sleep(0)
                rounds += 1


def _close(work: object) -> None:
    """Spares the user a warning that a coroutine was never awaited."""
    if inspect.iscoroutine(work):
        work.close()


def _refuse_awaitable(name: str, work: object) -> None:
    _close(work)
    raise StepError(f"The step {name!r} is async; write `await job.astep(…)` in an async task.")
