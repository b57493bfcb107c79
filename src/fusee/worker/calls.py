"""Calls a job's function, and turns whatever it does into an Outcome."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

from fusee.errors import ArgumentError
from fusee.model import limits
from fusee.model.calls.awaiting import is_pending
from fusee.model.declarations.handler import Handler
from fusee.model.declarations.registry import Registry
from fusee.model.declarations.tasks import THREADED, JobRules, job_options, job_rules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.jobs.raises import (
    Abort,
    Again,
    Halt,
    Refused,
    Retry,
    Skip,
    Snooze,
    Terminated,
    is_clean_exit,
    is_failure,
)
from fusee.model.text.cleaning import storable
from fusee.system.clock import ticks
from fusee.worker.batches import BatchCall
from fusee.worker.context import RunningJob
from fusee.worker.failures import class_path, describe, unfit

DONE = Outcome(kinds.DONE)


class Calls:
    def __init__(
        self,
        registry: Registry,
        wait: Callable[[Awaitable[Any]], Any],
        *,
        interrupt: type[BaseException] = Terminated,
    ) -> None:
        """`wait` runs an awaitable to its end. `interrupt` ends the caller too, not just a job."""
        self._interrupt = interrupt
        self._registry = registry
        self._handlers = registry.handlers_here()
        self.wait = wait
        self.rules = lru_cache(maxsize=4096)(self._rules)

    def _rules(self, task: str, options: str | None) -> JobRules:
        handler = self._handlers.get(task)
        return job_rules(handler.spec.options if handler else {}, options)

    def is_threaded(self, task: str) -> bool:
        handler = self._handlers.get(task)
        return handler is not None and handler.spec.kind == THREADED

    def call(self, job: RunningJob) -> Outcome:
        try:
            handler, function, args, kwargs = self._prepare(job)
            value = None  # It stays None if a hook swallows the job's exception.
            if handler.around or self._registry.around:
                with self._hooks(handler, job):
                    value = self._run(job, function, args, kwargs)
            else:
                value = self._run(job, function, args, kwargs)
        except self._interrupt:
            raise
        except BaseException as error:
            return self._call_raised(job, error)
        finally:
            if job._transactions:
                for rollback in job._transactions.close():
                    self.wait(rollback)
        if value is None and not (job._rescheduled or job._durable or job._batch):
            return DONE
        return self._call_returned(job, value)

    async def call_async(self, job: RunningJob) -> Outcome:
        try:
            handler, function, args, kwargs = self._prepare(job)
            value = None
            if handler.around or self._registry.around:
                async with await self._async_hooks(handler, job):
                    value = await self._run_async(job, function, args, kwargs)
            else:
                value = await self._run_async(job, function, args, kwargs)
        except BaseException as error:
            return self._call_raised(job, error)
        finally:
            if job._transactions:
                for rollback in job._transactions.close():
                    await rollback
        return self._call_returned(job, value)

    def _run(self, job: RunningJob, function: Any, args: Any, kwargs: Any) -> Any:
        """It commits inside the hooks, since one of those may discard the session."""
        has_failed = False
        try:
            value = function(*args, **kwargs)
            return None if value is None else self._finish(job, value)
        except BaseException as error:
            has_failed = is_failure(error)
            raise
        finally:
            if job._transactions and not has_failed:
                for commit in job._transactions.commit():
                    self.wait(commit)

    async def _run_async(self, job: RunningJob, function: Any, args: Any, kwargs: Any) -> Any:
        has_failed = False
        try:
            return await function(*args, **kwargs)
        except BaseException as error:
            has_failed = is_failure(error)
            raise
        finally:
            if job._transactions and not has_failed:
                for commit in job._transactions.commit():
                    await commit

    def _call_raised(self, job: RunningJob, error: BaseException) -> Outcome:
        outcome = self._raised(job, error)
        return job._batch.all_end_in(outcome) if job._batch else outcome

    def _call_returned(self, job: RunningJob, value: object) -> Outcome:
        batch = job._batch
        if batch is None:
            return self._returned(job, value)
        if value is None or job._rescheduled:
            return batch.all_end_in(self._returned(job, None))
        if not isinstance(value, list | tuple) or len(value) != batch.count:
            return batch.all_end_in(batch.wrong_return(value))
        return batch.each_ends_in(
            [
                self._raised(job, one)
                if isinstance(one, BaseException)
                else self._returned(job, one)
                for one in value
            ]
        )

    def _finish(self, job: RunningJob, value: Any) -> Any:
        if not is_pending(value):
            return value
        if not job._link.marker:  # The job runs in its caller's process, where nothing is ended.
            return self.wait(value)
        from fusee.worker.runners import spawned_tasks  # It imports asyncio, which is slow.

        job._is_awaiting = True
        try:
            return self.wait(spawned_tasks.await_for(job, value))
        finally:
            job._is_awaiting = False

    def _prepare(self, job: RunningJob) -> tuple[Handler, Any, list[Any], dict[str, Any]]:
        claim = job._claim
        handler = self._handlers.get(claim.task)
        if (
            handler is None
            or handler.function is None
            or (claim.followers and not handler.spec.batch)
        ):
            error = f"The code on disk no longer has the task {claim.task}; reload the node."
            raise _NotRun(Outcome(kinds.UNFIT, error, newer_code=True))
        if claim.start_by and claim.is_too_late(ticks()):
            raise _NotRun(Outcome(kinds.RETURNED))
        if handler.spec.batch and not claim.keys_only:
            job._batch = batch = BatchCall(claim, handler.signature, job._hide)
            if not batch.items:
                raise _NotRun(Outcome(kinds.UNFIT))
            return handler, handler.function, [batch.items], {}
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        # Most schedules pass no arguments, and reading a signature is slow.
        if not claim.schedule or claim.data_schedule or claim.args != "{}":
            try:
                args, kwargs = handler.signature.decode(claim.args or "{}")
            except ArgumentError as error:
                raise _NotRun(unfit(error)) from None
        if claim.keys_only:
            raise _NotRun(self._keys(handler, claim, args, kwargs))
        return handler, handler.function, args, kwargs

    def _keys(
        self, handler: Handler, claim: Claim, args: list[Any], kwargs: dict[str, Any]
    ) -> Outcome:
        options = job_options(handler.spec.options, claim.options)
        try:
            return Outcome(
                kinds.KEYED, keys=handler.keys(self._registry.name, options, args, kwargs)
            )
        except Exception as error:
            return Outcome(kinds.ABORTED, f"its key could not be computed: {describe(error)}")

    def _hooks(self, handler: Handler, job: RunningJob) -> contextlib.ExitStack:
        with contextlib.ExitStack() as stack:
            for hook in (*self._registry.around, *handler.around):
                context: Any = hook(job)
                if not hasattr(context, "__enter__"):
                    from fusee.worker.async_hooks import held_open  # It imports asyncio.

                    context = held_open(context, self.wait)
                stack.enter_context(context)
            job._locks = ()  # A hook's lock is for each stretch of running, and spans no wait.
            return stack.pop_all()

    async def _async_hooks(self, handler: Handler, job: RunningJob) -> contextlib.AsyncExitStack:
        async with contextlib.AsyncExitStack() as stack:
            for hook in (*self._registry.around, *handler.around):
                context: Any = hook(job)
                if hasattr(context, "__aenter__"):
                    await stack.enter_async_context(context)
                else:
                    stack.enter_context(context)
            job._locks = ()
            return stack.pop_all()

    def _returned(self, job: RunningJob, value: object) -> Outcome:
        if job._durable and (waiting := job._durable.replay.end(None)):
            return waiting
        if job._rescheduled:
            return _snoozed(job._rescheduled)
        if value is None:
            return DONE
        signature = self._handlers[job.task].result_signature
        try:
            return Outcome(kinds.DONE, result=signature.write_result(value))
        except ArgumentError as error:  # The work is done, so running it again would be worse.
            return Outcome(kinds.DONE, error=str(error))

    def _raised(self, job: RunningJob, error: BaseException) -> Outcome:
        outcome = self._outcome_of(job, error)
        if outcome.kind in (kinds.FAILED, kinds.ABORTED) and not isinstance(error, _NotRun):
            outcome.error_class = storable(class_path(error), limits.NOTE)
        return outcome

    def _outcome_of(self, job: RunningJob, error: BaseException) -> Outcome:
        if job._durable and (waiting := job._durable.replay.end(error)):
            return waiting
        reason = ""
        if isinstance(error, Abort | Skip | Refused):
            reason = storable(job._hide(str(error)), limits.ERROR)
        match error:
            case _NotRun():
                error.outcome.error = error.outcome.error and job._hide(error.outcome.error)
                return error.outcome
            case Snooze():
                return _snoozed(error)
            case Retry():
                return Outcome(
                    kinds.FAILED, job._hide(describe(error)), at=error.at, retry_after=error.delay
                )
            case Refused() if job._rescheduled:
                return _snoozed(job._rescheduled)
            case Refused():
                return Outcome(kinds.FAILED, reason, halt=True)
            case Abort():
                return Outcome(kinds.ABORTED, reason or "aborted", halt=isinstance(error, Halt))
            case Skip():
                return Outcome(kinds.SKIPPED, reason)
            case _ if is_clean_exit(error):
                return self._returned(job, None)
        handler = self._handlers.get(job.task)
        is_final = handler and handler.retry_on and not isinstance(error, handler.retry_on)
        failed_step = job._durable.replay.failed_step(error) if job._durable else None
        if failed_step is not None and not (handler and handler.retry_on):
            is_final = True  # Its children have had their own retries, or its wait its whole time.
        kind = kinds.ABORTED if is_final else kinds.FAILED
        return Outcome(kind, job._hide(describe(error)), failed_step=failed_step)


class _NotRun(Exception):
    """The job's function is not to be called."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def _snoozed(snooze: Snooze) -> Outcome:
    kind = kinds.AGAIN if isinstance(snooze, Again) else kinds.SNOOZED
    return Outcome(kind, delay=snooze.delay, at=snooze.at)
