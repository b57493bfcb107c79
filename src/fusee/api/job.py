"""A handle on one job. Each attribute is read from the database when it is asked for."""

import contextlib
import time
from collections.abc import Generator, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from fusee.errors import JobFailed, NotFound, ResultTimeout, UsageError
from fusee.model import states
from fusee.model.calls.awaiting import Handle
from fusee.model.calls.signature import Call, Signature
from fusee.model.jobs.raises import Snooze
from fusee.model.states import EndReason
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.jobs.rules import dependencies
from fusee.store.queries import job_queries
from fusee.store.queries.job_queries import AttemptRow, JobRow
from fusee.timing.durations import Duration, format_duration, seconds
from fusee.timing.moments import from_micros

if TYPE_CHECKING:
    from fusee.api.app import App


class Progress(NamedTuple):
    done: float
    total: float | None


class Attempt(NamedTuple):
    number: int
    started: datetime | None
    finished: datetime | None
    outcome: str | None  # None while it runs
    error: str | None
    exit_code: int | None
    heartbeat: datetime | None
    note: str | None
    progress: Progress | None
    output: bytes
    node: int | None


def optional_time(micros: int | None) -> datetime | None:
    return None if micros is None else from_micros(micros)


def _attempt(row: AttemptRow) -> Attempt:
    started, finished, beat = map(optional_time, (row.started, row.finished, row.beat))
    progress = None if row.done is None else Progress(row.done, row.total)
    told = (row.outcome, row.error, row.exit_code)
    return Attempt(
        row.number, started, finished, *told, beat, row.note, progress, row.output or b"", row.owner
    )


class Job(Handle):
    __slots__ = ("app", "id")

    def __init__(self, app: "App", id: int) -> None:
        self.app = app
        self.id = id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (self.app, self.id) == (other.app, other.id)

    def __hash__(self) -> int:
        return hash(self.id)

    def _row(self, whole: bool = False) -> JobRow:
        """Its own, or that of the job that it was merged into after its transaction's commit."""
        return self.app.store.read(lambda db: job_queries.follow(db, self.app.name, self.id, whole))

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
    def error(self) -> str | None:
        """Why it failed or was cancelled, or why its last attempt did not succeed."""
        return self._row().error

    @property
    def due(self) -> datetime:
        return from_micros(self._row().due)

    @property
    def args(self) -> list[Any]:
        """Its positional arguments, typed if this process knows its task."""
        return self._call()[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._call()[1]

    def _call(self) -> Call:
        row = self._row(whole=True)
        handler = self.app.registry.handlers.get(row.task)
        return (handler.signature if handler else Signature(row.task)).decode(row.args or "{}")

    @property
    def history(self) -> list[Attempt]:
        row = self._row()
        attempts = self.app.store.read(lambda db: job_queries.attempts(db, row))
        return [_attempt(found) for found in attempts]

    @property
    def needs(self) -> "list[Job]":
        """The jobs that it waits or waited for."""
        return [Job(self.app, job) for job, _ in self._needs()]

    def _needs(self) -> list[tuple[int, bool]]:
        return self.app.store.read(lambda db: job_queries.needs(db, self.id))

    @property
    def progress(self) -> Progress | None:
        """What it last reported; before that, how many of the jobs that it needs are done."""
        if reported := [attempt.progress for attempt in self.history if attempt.progress]:
            return reported[-1]
        needs = self._needs()
        return Progress(sum(done for _, done in needs), len(needs)) if needs else None

    def result(self, timeout: Duration | None = None) -> Any:
        """Waits for its end. Raises JobFailed if it failed or was cancelled, or ResultTimeout."""
        pauses = self._pauses(timeout)
        while (row := self._row()).state not in states.FINISHED:
            time.sleep(next(pauses) or self._give_up(row, timeout))
        return self._value()

    async def aresult(self, timeout: Duration | None = None) -> Any:
        import asyncio

        pauses = self._pauses(timeout)
        while (row := await asyncio.to_thread(self._row)).state not in states.FINISHED:
            await asyncio.sleep(next(pauses) or self._give_up(row, timeout))
        return await asyncio.to_thread(self._value)

    def __await__(self) -> Generator[Any, None, Any]:
        return self.aresult().__await__()

    def _pauses(self, timeout: Duration | None) -> Iterator[float]:
        """A small part of the time waited so far, and 0 once the time is up."""
        began = time.monotonic()
        limit = float("inf") if timeout is None else seconds(timeout, "timeout")

        def pause() -> float:
            waited = time.monotonic() - began
            return max(0.0, min(max(waited / 10, 0.001), 0.1, limit - waited))

        return iter(pause, None)

    def _give_up(self, row: JobRow, timeout: Duration | None) -> float:
        hint = " Is a node running?" if row.state == states.READY else ""
        waited = format_duration(seconds(timeout))
        raise ResultTimeout(
            f"Job {self.id} is still {states.NAMES[row.state]} after {waited}.{hint}"
        )

    def _value(self) -> Any:
        row = self._row(whole=True)
        if row.state != states.DONE:
            raise JobFailed(self._failure(row))
        if row.end_reason == EndReason.RESULT_REFUSED:
            raise JobFailed(f"Job {self.id} ({row.task}) is done, but has no result. {row.error}")
        if row.result is None:
            return None
        handler = self.app.registry.handlers.get(row.task)
        signature = handler.result_signature if handler else Signature(row.task)
        return signature.read_result(row.result)

    def _failure(self, row: JobRow) -> str:
        ended = "was cancelled" if row.state == states.CANCELLED else "failed"
        text = f"Job {row.id} ({row.task}) {ended}: {row.error}"
        if row.end_reason == EndReason.DEPENDENCY_FAILED:
            first = self.app.store.read(lambda db: dependencies.first_failure(db, row.id))
            if first != row.id:
                with contextlib.suppress(NotFound):  # pruned
                    text += f". {self._failure(Job(self.app, first)._row())}"
        return text

    def cancel(self) -> bool:
        """False if it had already finished. A running job is cancelled once it is ended."""
        job = self._row().id
        return bool(self.app.store.change(lambda change: control.cancel(change, [job])))

    def retry(self) -> "Job":
        """Runs it again now. Returns it, or the unfinished job that has its unique key."""
        job = self._row().id
        found = self.app.store.change(lambda change: control.retry(change, [job]))
        if job not in found:
            raise UsageError(
                f"Job {self.id} is {self.state}; only a finished job, "
                "or one that waits for its time, can be retried."
            )
        return Job(self.app, found[job])

    def reschedule(self, when: Duration | datetime) -> None:
        """Gives a waiting job a new time: a duration from now, or a time."""
        job, later = self._row().id, Snooze(when)

        def move(change: Change) -> list[int]:
            due = later.time(change.now)
            return control.reschedule(change, [job], due, is_duration=later.at is None)

        if not self.app.store.change(move):
            raise UsageError(
                f"Job {self.id} is {self.state}; only a waiting job can be given a new time."
            )
