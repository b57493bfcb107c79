"""A handle on one job. Each attribute is read from the database when it is asked for."""

import contextlib
import sys
import time
from collections.abc import Generator
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, cast

import msgspec

from fusee.api.machinery.app_core import AppCore
from fusee.api.machinery.result_type import Result
from fusee.errors import JobFailed, NotFound, ResultTimeout, UsageError
from fusee.model import states
from fusee.model.calls import payload
from fusee.model.calls.awaiting import Handle
from fusee.model.calls.signature import Call, Signature
from fusee.model.jobs.raises import Snooze
from fusee.model.jobs.steps import StepKind, StepRow
from fusee.model.states import EndReason
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import restarts, steps
from fusee.store.jobs.rules import dependencies
from fusee.store.queries import job_queries, step_queries
from fusee.store.queries.job_queries import AttemptRow, JobRow
from fusee.timing.durations import Duration, format_duration, seconds
from fusee.timing.moments import from_micros

if TYPE_CHECKING:
    import fusee


class Progress(NamedTuple):
    done: float
    total: float | None


class Attempt(NamedTuple):
    number: int
    started: datetime | None
    finished: datetime | None
    outcome: str | None  # It is None while the attempt runs.
    error: str | None
    exit_code: int | None
    heartbeat: datetime | None
    note: str | None
    progress: Progress | None
    output: bytes
    node: int | None
    host: str | None


class StepRecord(NamedTuple):
    """One step or wait of a durable function."""

    name: str
    kind: str  # It is call, sleep, signal or children.
    status: str  # It is waiting, done, failed, or dropped for a wait that the job has given up.
    started: datetime
    finished: datetime | None
    until: datetime | None  # This is the end of a sleep, or a signal's timeout.
    result: Any  # It is plain JSON data. A signal's is its name and its value.
    error: str | None


def optional_time(micros: int | None) -> datetime | None:
    return None if micros is None else from_micros(micros)


def decoded_call(app: AppCore, task: str, args: str | None) -> Call:
    handler = app.registry.handlers.get(task)
    return (handler.signature if handler else Signature(task)).decode(args or "{}")


def _attempt(row: AttemptRow) -> Attempt:
    return Attempt(
        number=row.number,
        started=optional_time(row.started),
        finished=optional_time(row.finished),
        outcome=row.outcome,
        error=row.error,
        exit_code=row.exit_code,
        heartbeat=optional_time(row.beat),
        note=row.note,
        progress=None if row.done is None else Progress(row.done, row.total),
        output=row.output or b"",
        node=row.owner,
        host=row.host,
    )


def _step(row: StepRow, job: JobRow) -> StepRecord:
    return StepRecord(
        name=row.name,
        kind=StepKind(row.kind).name.lower(),
        status=step_queries.status_name(row, is_job_finished=job.state in states.FINISHED),
        started=from_micros(row.started),
        finished=optional_time(row.finished),
        until=optional_time(row.due),
        result=_step_result(row),
        error=row.error,
    )


def _step_result(row: StepRow) -> Any:
    def plain(text: str) -> Any:
        return payload.decoder().decode(payload.plain_result(text))

    if row.kind == StepKind.CHILDREN and row.result:
        each = msgspec.json.decode(row.result, type=list[msgspec.Raw])
        return [plain(bytes(result).decode()) for result in each]
    return plain(row.result or "null")


class _Wait:
    """One call's wait for a result, in seconds on the monotonic clock."""

    def __init__(self, app: AppCore, timeout: Duration | None) -> None:
        self.began = time.monotonic()
        self.limit = float("inf") if timeout is None else seconds(timeout, "timeout")
        self.loan = self.watch = None
        if "fusee.worker.context" in sys.modules:  # A producer need not pay for the import.
            from fusee.api.machinery.deadlock_watch import DeadlockWatch
            from fusee.api.machinery.lending import loan_of_running_job

            self.loan = loan_of_running_job(app)
            if self.loan and timeout is None:  # A wait with a timeout ends by itself.
                self.watch = DeadlockWatch(app, self.loan.job)

    def close(self) -> None:
        if self.loan:
            self.loan.close()
        if self.watch:
            self.watch.close()


class Job(Handle, Generic[Result]):
    __slots__ = ("_app", "id")

    def __init__(self, app: AppCore, id: int) -> None:
        self._app = app
        self.id = id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (self._app, self.id) == (other._app, other.id)

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def app(self) -> "fusee.App":
        return cast("fusee.App", self._app)

    def _row(self, *, whole: bool = False) -> JobRow:
        """Its own row, or that of the job that it was merged into as a duplicate.

        Only a `whole` row has the arguments and the result.
        """
        return self._app.store.read(
            lambda db: job_queries.follow(db, self._app.name, self.id, whole)
        )

    @property
    def state(self) -> str:
        return states.NAMES[self._row().state]

    @property
    def task(self) -> str:
        return self._row().task

    @property
    def attempts(self) -> int:
        """How often it has been started."""
        return self._row().attempts

    @property
    def host(self) -> str | None:
        """Where it runs, or last ran."""
        return self._row().host

    @property
    def error(self) -> str | None:
        """Why it failed or was cancelled, or why its last attempt did not succeed."""
        return self._row().error

    @property
    def due(self) -> datetime:
        return from_micros(self._row().due)

    @property
    def args(self) -> list[Any]:
        """Its positional arguments, typed if this process knows its task."""
        args, _ = self._call()
        return args

    @property
    def kwargs(self) -> dict[str, Any]:
        _, kwargs = self._call()
        return kwargs

    @property
    def meta(self) -> dict[str, Any]:
        meta: dict[str, Any] = msgspec.json.decode(self._row().meta or "{}")
        return meta

    def _call(self) -> Call:
        row = self._row(whole=True)
        return decoded_call(self._app, row.task, row.args)

    @property
    def history(self) -> list[Attempt]:
        row = self._row()
        attempts = self._app.store.read(lambda db: job_queries.attempts(db, row))
        return [_attempt(found) for found in attempts]

    @property
    def needs(self) -> "list[Job]":
        """The jobs that it waits or waited for."""
        return [Job(self._app, job) for job, _ in self._needs()]

    @property
    def steps(self) -> list[StepRecord]:
        row = self._row()
        found = self._app.store.read(lambda db: step_queries.listed(db, row.id))
        return [_step(step, row) for step in found]

    @property
    def children(self) -> "list[Job]":
        """The jobs that its `job.run` calls have enqueued."""
        job = self._row().id
        ids = self._app.store.read(lambda db: steps.children_of(db, [job]))
        return [Job(self._app, child) for child in sorted(ids)]

    @property
    def parent(self) -> "Job | None":
        parent = self._app.store.read(lambda db: step_queries.parent(db, self.id))
        return None if parent is None else Job(self._app, parent)

    def _needs(self) -> list[tuple[int, bool]]:
        return self._app.store.read(lambda db: job_queries.needs(db, self.id))

    @property
    def progress(self) -> Progress | None:
        """What it last reported; before that, how many of the jobs that it needs are done."""
        if reported := [attempt.progress for attempt in self.history if attempt.progress]:
            return reported[-1]
        needs = self._needs()
        return Progress(sum(done for _, done in needs), len(needs)) if needs else None

    def result(self, timeout: Duration | None = None) -> Result:
        """Waits for its end. Raises JobFailed if it failed or was cancelled, or ResultTimeout."""
        with contextlib.closing(_Wait(self._app, timeout)) as wait:
            while (row := self._look(wait)).state not in states.FINISHED:
                time.sleep(self._next_pause(wait, row))
        return cast(Result, self._value())

    async def aresult(self, timeout: Duration | None = None) -> Result:
        import asyncio

        with contextlib.closing(_Wait(self._app, timeout)) as wait:
            while (row := await asyncio.to_thread(self._look, wait)).state not in states.FINISHED:
                await asyncio.sleep(self._next_pause(wait, row))
        return cast(Result, await asyncio.to_thread(self._value))

    def __await__(self) -> Generator[Any, None, Result]:
        return self.aresult().__await__()

    def _look(self, wait: _Wait) -> JobRow:
        row = self._row()
        if row.state not in states.FINISHED and wait.loan:
            wait.loan.offer(row.id)
            if wait.watch:
                wait.watch.check(row.id)
            if wait.loan.is_in_drain:  # The job may have run just now.
                return self._row()
        return row

    def _next_pause(self, wait: _Wait, row: JobRow) -> float:
        """Seconds until the next look: a tenth of the time waited so far, from 1 to 100 ms."""
        waited = time.monotonic() - wait.began
        if waited >= wait.limit:
            hint = " Is a node running?" if row.state == states.READY else ""
            if hint and wait.loan:
                hint = " Does a node or this drain serve its queue, and is that queue not paused?"
            state, limit = states.NAMES[row.state], format_duration(wait.limit)
            raise ResultTimeout(f"Job {self.id} is still {state} after {limit}.{hint}")
        return min(max(waited / 10, 0.001), 0.1, wait.limit - waited)

    def _value(self) -> Any:
        row = self._row(whole=True)
        if row.state != states.DONE:
            raise JobFailed(self._failure(row))
        if row.end_reason == EndReason.RESULT_REFUSED:
            raise JobFailed(f"Job {self.id} ({row.task}) is done, but has no result. {row.error}")
        if row.result is None:
            return None
        handler = self._app.registry.handlers.get(row.task)
        signature = handler.result_signature if handler else Signature(row.task)
        try:
            return signature.read_result(row.result)
        except payload.BAD_JSON as error:  # A command may reply with a number such as 1e999.
            raise JobFailed(
                f"Job {self.id} ({row.task}) is done, but its result cannot be read: {error}. "
                f"`fusee show {self.id}` prints it as it was stored."
            ) from None

    def _failure(self, row: JobRow) -> str:
        ended = "was cancelled" if row.state == states.CANCELLED else "failed"
        text = f"Job {row.id} ({row.task}) {ended}: {row.error}"
        if row.end_reason == EndReason.DEPENDENCY_FAILED:
            first = self._app.store.read(lambda db: dependencies.first_failure(db, row.id))
            if first != row.id:
                with contextlib.suppress(NotFound):  # That job may have been pruned.
                    text += f". {self._failure(Job(self._app, first)._row())}"
        return text

    def cancel(self) -> bool:
        """False if it had already finished. A running job is cancelled once it is ended."""
        job = self._row().id
        return bool(self._app.store.change(lambda change: control.cancel(change, [job])))

    def retry(self, *, from_start: bool = False) -> "Job[Result]":
        """Runs it again now. Returns it, or the unfinished job that has its unique key.

        It resumes after its finished steps, unless it is to run `from_start`.
        """
        job, run_again = self._row().id, restarts.from_start if from_start else control.retry
        found = self._app.store.change(lambda change: run_again(change, [job]))
        if job not in found:
            raise UsageError(
                f"Job {self.id} is {self.state}; only a finished job, "
                "or one that waits for its time, can be retried."
            )
        return Job(self._app, found[job])

    def reschedule(self, when: Duration | datetime) -> None:
        """Gives a waiting job a new time: a duration from now, or a time."""
        job, later = self._row().id, Snooze(when)

        def move(change: Change) -> list[int]:
            due = later.time(change.now)
            return control.reschedule(change, [job], due, is_duration=later.at is None)

        if not self._app.store.change(move):
            raise UsageError(
                f"Job {self.id} is {self.state}; only a waiting job can be given a new time, "
                "and not one that waits for a signal or for its children."
            )
