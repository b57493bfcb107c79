"""Chains and groups: jobs that are stored together, each stage waiting for the one before."""

import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple

from fusee.api.job import Job, Progress
from fusee.api.machinery import enqueue_hooks
from fusee.api.machinery.app_core import AppCore
from fusee.api.machinery.result_type import Result
from fusee.api.machinery.storing import Storing
from fusee.api.sending import Prepared, Sender
from fusee.errors import UsageError
from fusee.model import states
from fusee.model.calls.awaiting import Handle
from fusee.model.calls.new_jobs import NewJobs, Stages
from fusee.store import bulk
from fusee.store.jobs import control
from fusee.store.queries import job_queries
from fusee.timing.durations import Duration, seconds
from fusee.timing.typed import shown


class Step(NamedTuple, Generic[Result]):
    sender: Sender
    prepared: Prepared
    names_connection: bool  # Whether `using` gave it a connection of its own.

    def new_job(self, app: str) -> NewJobs:
        """For `job.run`."""
        if self.sender.app.name != app:
            raise UsageError(f"This is a step of the app {self.sender.app.name}, and not of {app}.")
        self.sender.refuse_unique("be a child, since a duplicate would have another parent")
        return self.sender.new_jobs(self.prepared)

    def hooks_for(self, stages: Stages) -> AbstractContextManager[enqueue_hooks.Hooked]:
        return enqueue_hooks.applied(self.sender.app.registry, stages)

    def result_reader(self) -> Any:
        return self.sender.result_signature.result_reader


class Workflow(Handle):
    def __init__(self, app: AppCore, stages: list[list[Job]], *, ends_in_group: bool) -> None:
        self._app = app
        self._ends_in_group = ends_in_group
        self.stages = stages
        self.jobs = [job for stage in stages for job in stage]

    def __repr__(self) -> str:
        return f"<Workflow of {len(self.jobs)} jobs>"

    def __iter__(self) -> Iterator[Job]:
        """Its jobs, so that `after=workflow` waits for all of it."""
        return iter(self.jobs)

    def progress(self) -> Progress:
        """How many of its jobs are done."""
        ids = [job.id for job in self.jobs]
        return Progress(self._app.store.read(lambda db: job_queries.count_done(db, ids)), len(ids))

    def result(self, timeout: Duration | None = None) -> Any:
        """The last step's result, or a list of them if it ends in a group."""
        left = _countdown(timeout)
        results = {job: job.result(left()) for job in self._awaited()}
        return self._value(results)

    async def aresult(self, timeout: Duration | None = None) -> Any:
        left = _countdown(timeout)
        results = {job: await job.aresult(left()) for job in self._awaited()}
        return self._value(results)

    def __await__(self) -> Generator[Any, None, Any]:
        return self.aresult().__await__()

    def _awaited(self) -> list[Job]:
        return next((stage for stage in reversed(self.stages) if stage), [])

    def _value(self, results: dict[Job, Any]) -> Any:
        last = [results[job] for job in self.stages[-1]]
        return last if self._ends_in_group else last[0]

    def cancel(self) -> None:
        bulk.cancel_these(self._app.store, [job.id for job in self.jobs])

    def retry(self) -> None:
        """Runs its failed and cancelled steps again, in their order. Those that are done stay."""
        store, ids = self._app.store, [job.id for job in self.jobs]
        if job := store.read(lambda db: control.first_ending(db, ids)):
            raise UsageError(
                f"Job {job} was cancelled and has not ended yet, so it would take the retried "
                "steps with it. Retry the workflow once that job's state is cancelled."
            )
        bulk.retry_these(store, ids, only=(states.FAILED, states.CANCELLED))


def _countdown(timeout: Duration | None) -> Callable[[], float | None]:
    if timeout is None:
        return lambda: None
    end = time.monotonic() + seconds(timeout, "timeout")
    return lambda: max(0.0, round(end - time.monotonic(), 2))


Given = Sequence[Step | Iterable[Step]]


def start(app: AppCore, given: Given) -> Workflow:
    return _workflow(app, given, _storing(app, given).run())


async def start_async(app: AppCore, given: Given) -> Workflow:
    return _workflow(app, given, await _storing(app, given).run_async())


def _workflow(app: AppCore, given: Given, stored: list[list[int]]) -> Workflow:
    jobs = [[Job(app, job) for job in ids] for ids in stored]
    return Workflow(app, jobs, ends_in_group=not isinstance(given[-1], Step))


def _storing(app: AppCore, given: Given) -> Storing:
    stages = [
        [one] if isinstance(one, Step) or not isinstance(one, Iterable) else list(one)
        for one in given
    ]
    for step in itertools.chain(*stages):
        if not isinstance(step, Step) or step.sender.app is not app:
            raise UsageError(f"{shown(step)} is no step of this app; write task.step(arguments).")
        step.sender.refuse_unique()
    if not given:
        raise UsageError("A workflow needs at least one step.")

    new_stages = [list(_batches(stage)) for stage in stages]
    return Storing(app, new_stages, _connection(list(itertools.chain(*stages))))


def _connection(steps: list[Step]) -> Any:
    """The one that its steps name, or else the app's own."""
    deciding = [step for step in steps if step.names_connection] or steps[:1]
    found = [step.sender.connection() for step in deciding]
    if any(one is not found[0] for one in found):
        raise UsageError(
            "These steps have different connections, and a workflow is stored in one transaction; "
            "give connection= to one step, or the same one to all."
        )
    return found[0] if found else None


def _batches(stage: list[Step]) -> Iterable[NewJobs]:
    for sender, run in itertools.groupby(stage, lambda step: step.sender):
        calls = [step.prepared for step in run]
        keyed = [key for call in calls for key in call.keys]
        yield sender.new_jobs(Prepared([call.payloads[0] for call in calls], keyed))
