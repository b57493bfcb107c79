"""Shows a job as a django.tasks TaskResult."""

import re
from datetime import datetime
from typing import Any

import msgspec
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
    errors = [one.error for one in attempts if one.error and one.outcome != kinds.SKIPPED]
    ended_outside_attempt = job.state == states.CANCELLED or (
        job.state == states.FAILED and not errors
    )
    if ended_outside_attempt and job.error not in errors:
        errors.append(job.error or "failed")
    workers = [f"node-{one.owner}" for one in attempts]
    deferred = not job.attempts and job.state == states.SCHEDULED
    result = new_result(
        task.using(
            priority=job.priority,
            queue_name=job.queue,
            run_after=moment(job.due) if deferred else None,
        ),
        job.id,
        *Signature(job.task).decode(job.args or "{}"),
        status=base.TaskResultStatus[_STATUS.get(job.state, "READY")],
        enqueued_at=moment(job.created),
        started_at=moment(attempts[0].started if attempts else None),
        last_attempted_at=moment(attempts[-1].started if attempts else None),
        finished_at=moment(job.finished),
        errors=[base.TaskError(exception_class_path=_class_of(e), traceback=e) for e in errors],
        # Django counts attempts by the length of this list.
        worker_ids=["unknown"] * (job.attempts - len(workers)) + workers,
    )
    return update(result, _return_value=job.result and msgspec.json.decode(job.result))


def update(result: Any, **fields: Any) -> Any:
    for name, value in fields.items():
        object.__setattr__(result, name, value)  # It is frozen, and backends are meant to do this.
    return result


def moment(micros: int | None) -> datetime | None:
    if micros is None:
        return None
    aware = from_micros(micros)
    return aware if settings.USE_TZ else timezone.make_naive(aware)


def _class_of(error: str) -> str:
    """An error begins with its class's bare name, and its traceback ends with the full one."""
    first, _, trace = error.partition("\n")
    name = re.escape(re.split("[: ]", first)[0])
    paths = re.findall(rf"^((?:[\w<>]+\.)*{name})(?::|$)", trace, re.MULTILINE) if name else []
    if not paths:
        return _NO_EXCEPTION
    return str(paths[-1]) if "." in paths[-1] else f"builtins.{paths[-1]}"
