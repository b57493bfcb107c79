"""Reads jobs' output as it grows."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from fusee.errors import NotFound, UsageError
from fusee.model import states
from fusee.model.nodes.hosts import check_host, on_host
from fusee.store import catalog
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.durable import steps
from fusee.store.queries import job_queries, output_queries
from fusee.store.queries.job_queries import AttemptRow, Filter, JobRow
from fusee.store.schedules import schedule_rows
from fusee.timing.moments import from_micros
from fusee.timing.since import Since, start_of

_WINDOW = 100  # jobs of a task that may start between two reads, and none be missed
_MOST_JOBS = 10_000


class Piece(NamedTuple):
    """What is new of one attempt. The last piece of an attempt has its outcome."""

    job: int
    attempt: AttemptRow
    data: bytes
    step: str | None = None  # If its job is a step of a pipeline, this names its task.


class _Position(NamedTuple):
    """How far one attempt's output has been given."""

    size: int = 0
    finished: int | None = None  # when the attempt ended


def _on_host(database: Database, subject: int | str, host: str | None) -> int | str:
    """A schedule with `each_host` has no runs of its own, so one host's copy is meant."""
    app = database.app
    if isinstance(subject, int):
        return subject
    copies = database.read(lambda db: schedule_rows.copies_of(db, app, subject))
    if not copies:
        return subject
    if host is not None:
        return on_host(subject, host)
    if len(copies) > 1:
        raise UsageError(
            f"{subject!r} runs on each host; give --host, or a copy's name such as {copies[0]!r}."
        )
    return copies[0]


_Positions = dict[tuple[int, int], _Position]  # The keys are a job or its step, and an attempt.


class Reader:
    """Follows one job, or the jobs of a task or a schedule from its last `runs` on."""

    def __init__(
        self,
        database: Database,
        subject: int | str,
        runs: int = 1,
        host: str | None = None,
        since: Since | None = None,
    ) -> None:
        self._host = None if host is None else check_host(host, "--host")
        self._since = None if since is None else start_of(since, database.read(lambda db: db.now()))
        self._database = database
        self._subject = _on_host(database, subject, self._host)
        self._runs: int | None = runs
        self._positions: dict[int, _Positions] = {}
        self._closed: set[tuple[int, int]] = set()  # jobs that finished, with their last attempt
        self.finished = False  # the one job has ended, and all its output was given

    def read(self) -> Iterator[Piece]:
        jobs = self._jobs()
        if self._runs is not None:
            self._closed = {(job.id, job.attempts) for job in jobs[: -self._runs] if job.finished}
            jobs, self._runs = jobs[-self._runs :], None
        else:  # forget the jobs that have left the window
            self._closed &= {(job.id, job.attempts) for job in jobs}
            self._positions = {j.id: self._positions[j.id] for j in jobs if j.id in self._positions}
        for job in jobs:
            if (job.id, job.attempts) not in self._closed:
                is_pipeline = job.task_spec and catalog.decode_task(job.task_spec).pipeline
                pieces = self._step_by_step if is_pipeline else self._pieces
                yield from pieces(job, self._positions.setdefault(job.id, {}))
            if job.state in states.FINISHED:
                self._closed.add((job.id, job.attempts))
                self.finished = job.id == self._subject

    def _jobs(self) -> list[JobRow]:
        app, subject = self._database.app, self._subject
        if isinstance(subject, int):
            return [self._database.read(lambda db: job_queries.get(db, app, subject, whole=False))]
        row = self._database.read(lambda db: schedule_rows.find(db, app, subject))
        if row and row.is_data:
            return self._database.read(lambda db: job_queries.runs_of(db, row.id, row.recent))
        task = self._database.read(lambda db: catalog.find(db, app, subject))
        jobs_in_call = task.batch.size if task and task.batch else 1
        limit = max(_WINDOW, min((self._runs or 1) * jobs_in_call, _MOST_JOBS))
        since = None if self._since is None else from_micros(self._since)
        wanted = Filter(task=subject, host=self._host, since=since)
        jobs = self._database.read(lambda db: job_queries.latest(db, app, wanted, limit))
        return jobs if jobs_in_call == 1 else self._with_output(jobs)

    def _with_output(self, items: list[JobRow]) -> list[JobRow]:
        """What a batch prints is kept with only one of its jobs."""
        ids = [job.id for job in items]
        having = self._database.read(lambda db: output_queries.having_any(db, ids))
        return [job for job in items if job.id in having] or items[-1:]

    def _step_by_step(self, run: JobRow, positions: _Positions) -> Iterator[Piece]:
        """The steps in the order of their starts, and the end of each of the run's attempts."""
        own = self._pieces(run, positions)
        timed = [(piece.attempt.finished, piece) for piece in own if piece.attempt.finished]
        for step in self._database.read(lambda db: _steps_of(db, self._database.app, run.id)):
            for piece in self._pieces(step, positions):
                timed.append((piece.attempt.started or 0, piece._replace(step=step.task)))
        return (piece for _, piece in sorted(timed, key=lambda pair: pair[0]))

    def _pieces(self, job: JobRow, positions: _Positions) -> Iterator[Piece]:
        read = self._database.read
        for attempt in read(lambda db: job_queries.attempts(db, job, with_output=False)):
            is_too_old = self._since and attempt.finished and attempt.finished < self._since
            if is_too_old or self._host not in (None, attempt.host):
                continue
            position, ended = positions.get((job.id, attempt.number), _Position())
            if ended is not None:
                if ended == attempt.finished:
                    continue
                position = 0  # each call of a loop writes over the same attempt
            data, size = read(
                partial(output_queries.read, job=job.id, attempt=attempt.number, offset=position)
            )
            if data or attempt.outcome or (job.id, attempt.number) not in positions:
                yield Piece(job.id, attempt, data)
            positions[job.id, attempt.number] = _Position(size, attempt.finished)


def _steps_of(db: Session, app: str, run: int) -> list[JobRow]:
    found = []
    for job in sorted(steps.children_of(db, [run])):
        with contextlib.suppress(NotFound):  # It was deleted.
            found.append(job_queries.get(db, app, job, whole=False))
    return found
