"""The django.tasks backend. Each Django task becomes a Fusee task of the same dotted name."""

import asyncio
import contextlib
import inspect
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils import timezone

from fusee.contrib.django import results
from fusee.contrib.django.framework import (
    BaseTaskBackend,
    TaskResultDoesNotExist,
    base,
    normalize_json,
    signals,
)
from fusee.contrib.django.instance import app
from fusee.errors import DatabaseUnavailable, NotFound
from fusee.model import options as opts
from fusee.model.calls.annotations import signature_of
from fusee.model.jobs.raises import is_clean_exit, is_failure
from fusee.store.db.dialects.base import Session
from fusee.store.queries import job_queries
from fusee.worker.failures import class_path

_declared: dict[str, Any] = {}  # Each of Django's tasks is here by its name and by each alias.


@dataclass(frozen=True, kw_only=True)
class Task(base.Task):  # type: ignore[misc]
    """Lets `@task(...)` take Fusee's options."""

    retry: Any = None
    retry_on: Any = None
    timeout: Any = None
    stall: Any = None
    grace: Any = None
    at_most_once: Any = None
    unique: Any = None
    unique_until: Any = None
    limit: Any = None
    rate: Any = None
    key: Any = None
    aliases: Any = None
    secret: Any = None
    threaded: Any = None


class Backend(BaseTaskBackend):  # type: ignore[misc]
    task_class = Task
    supports_defer = supports_priority = supports_async_task = supports_get_result = True

    def validate_task(self, task: Any) -> None:
        """Django calls this as each task is made, which is how a worker learns of it."""
        super().validate_task(task)
        if task.module_path in _declared:
            return
        own = opts.merged({name: getattr(task, name, None) for name in Task.__annotations__})
        placed = {"name": task.module_path, "queue": task.queue_name, "priority": task.priority}
        # A task written for django.tasks expects one attempt, so retries must be asked for.
        made = app.task(**{"retry": 0, **self.options, **own, **placed})(self._runner(task))
        names = (name for name, found in app.registry.handlers.items() if found is made.handler)
        _declared.update(dict.fromkeys(names, task))

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        args, kwargs = normalize_json(args), normalize_json(kwargs)
        at = task.run_after
        if at is not None and timezone.is_naive(at):
            at = timezone.make_aware(at)
        options = {"queue": task.queue_name, "priority": int(task.priority), "at": at}
        job = app.enqueue(task.module_path, args, kwargs, **options)
        result = results.new_result(task, job.id, args, kwargs, enqueued_at=_enqueued_at(job.id))
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        def read(db: Session) -> Any:
            job = job_queries.follow(db, app.name, int(text))
            return job, job_queries.attempts(db, job)

        if (text := str(result_id)).isdecimal() and len(text) < 20:
            with contextlib.suppress(NotFound):
                job, attempts = app.reader.read(read)
                if job.task not in _declared:
                    app.registry.import_included()
                if job.task in _declared:
                    return results.result_of(_declared[job.task], job, attempts)
        raise TaskResultDoesNotExist(result_id)

    def _runner(self, task: Any) -> Any:
        from fusee.worker.context import current

        def call(result: Any, args: Any, kwargs: Any) -> Any:
            if task.takes_context:
                return task.func(base.TaskContext(task_result=result), *args, **kwargs)
            return task.func(*args, **kwargs)

        def run(*args: Any, **kwargs: Any) -> Any:
            result = self.get_result(str(current().id))
            signals.task_started.send(type(self), task_result=result)
            try:
                with _recorded(result) as keep:
                    return keep(call(result, args, kwargs))
            finally:
                if result.is_finished:
                    signals.task_finished.send(type(self), task_result=result)

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            result = await asyncio.to_thread(self.get_result, str(current().id))
            await signals.task_started.asend(type(self), task_result=result)
            try:
                with _recorded(result) as keep:
                    return keep(await call(result, args, kwargs))
            finally:
                if result.is_finished:
                    await signals.task_finished.asend(type(self), task_result=result)

        runner: Any = run_async if inspect.iscoroutinefunction(task.func) else run
        # The annotations are dropped, since django.tasks promises plain JSON values.
        parameters = list(signature_of(task.func).parameters.values())
        if task.takes_context:
            parameters = parameters[1:]
        runner.__signature__ = inspect.Signature(
            [p.replace(annotation=p.empty) for p in parameters]
        )
        return runner


def _enqueued_at(job: int) -> datetime | None:
    """The database's own time, which is what a later `get_result` will give."""
    store = app.reader if app.connection else app.store  # Only the first sees into a transaction.
    try:
        return results.moment(
            store.read(lambda db: job_queries.get(db, app.name, job, False)).created
        )
    except (NotFound, DatabaseUnavailable):  # The job is stored, so the enqueue must not fail.
        return timezone.now()  # type: ignore[no-any-return]


@contextlib.contextmanager
def _recorded(result: Any) -> Iterator[Any]:
    """Brings the result up to date for `task_finished`, which is sent before the node knows."""

    def finish(status: str, value: Any = None) -> Any:
        ended = {"status": base.TaskResultStatus[status], "finished_at": timezone.now()}
        results.update(result, **ended, _return_value=value)
        return value

    try:
        yield lambda value: finish("SUCCESSFUL", normalize_json(value))
    except BaseException as error:
        if is_clean_exit(error):
            finish("SUCCESSFUL")
        elif is_failure(error):
            path, trace = class_path(error), traceback.format_exc()
            result.errors.append(base.TaskError(exception_class_path=path, traceback=trace))
            finish("FAILED")
        raise
