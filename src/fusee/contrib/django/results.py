"""Shows a job as a django.tasks TaskResult."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from fusee.contrib.django.framework import base
from fusee.model import states
from fusee.model.calls.signature import Signature
from fusee.model.jobs import outcome as kinds
from fusee.store.queries.job_queries import AttemptRow, JobRow
from fusee.timing.moments import from_micros

_STATUS = {
    states.RUNNING: "RUNNING",
    states.DONE: "SUCCESSFUL",
    states.FAILED: "FAILED",
    states.CANCELLED: "FAILED",
}
_NO_EXCEPTION = "fusee.errors.JobFailed"  # It stands for a timeout, a crash or a cancel.


def new_result(task: Any, job: int, args: Any, kwargs: Any, **known: Any) -> Any:
    times = dict.fromkeys(("started_at", "last_attempted_at", "finished_at"))
    fields = {"status": base.TaskResultStatus.READY, "errors": [], "worker_ids": [], **times}
    call = {"args": args, "kwargs": kwargs}
    return base.TaskResult(task=task, id=str(job), backend=task.backend, **call, **fields | known)


def result_of(task: Any, job: JobRow, attempts: list[AttemptRow]) -> Any:
    failed = [one for one in attempts if one.error and one.outcome != kinds.SKIPPED]
    errors = [_error(one.error, one.error_class) for one in failed]
    ended_outside_attempt = job.state == states.CANCELLED or (
        job.state == states.FAILED and not errors
    )
    if ended_outside_attempt and job.error not in [one.error for one in failed]:
        errors.append(_error(job.error))
    workers = [f"node-{one.owner}" for one in attempts]
    # A retry gives it a new time. Until then, a time of its own is the one that it was given.
    has_waited_again = len(errors) > (job.state in states.FINISHED)
    deferred = job.due != job.created and not has_waited_again
    untyped = Signature(job.task)
    result = new_result(
        task.using(
            priority=job.priority,
            queue_name=job.queue,
            run_after=moment(job.due) if deferred else None,
        ),
        job.id,
        *untyped.decode(job.args or "{}"),
        status=base.TaskResultStatus[_STATUS.get(job.state, "READY")],
        enqueued_at=moment(job.created),
        started_at=moment(attempts[0].started if attempts else None),
        last_attempted_at=moment(attempts[-1].started if attempts else None),
        finished_at=moment(job.finished),
        errors=errors,
        # Django counts attempts by the length of this list.
        worker_ids=["unknown"] * (job.attempts - len(workers)) + workers,
    )
    return update(result, _return_value=job.result and untyped.read_result(job.result))


def _error(text: str | None, class_path: str | None = None) -> Any:
    return base.TaskError(
        exception_class_path=class_path or _NO_EXCEPTION, traceback=text or "failed"
    )


def update(result: Any, **fields: Any) -> Any:
    for name, value in fields.items():
        object.__setattr__(result, name, value)  # It is frozen, and backends are meant to do this.
    return result


def moment(micros: int | None) -> datetime | None:
    if micros is None:
        return None
    aware = from_micros(micros)
    return aware if settings.USE_TZ else timezone.make_naive(aware)
