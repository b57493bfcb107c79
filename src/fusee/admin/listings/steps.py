"""A job's steps, children, parent and wait, as records."""

from typing import Any

from fusee.admin.listings.records import Record, decoded, iso, text_of
from fusee.model import states
from fusee.model.calls.masks import Mask
from fusee.model.declarations import pipelines
from fusee.model.environment import secrets
from fusee.model.jobs.steps import WAIT_REASONS, StepKind, StepRow, StepStatus
from fusee.model.states import WaitReason
from fusee.store import catalog
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.durable import steps as step_rows
from fusee.store.queries import job_queries, step_queries
from fusee.store.queries.job_queries import JobRow
from fusee.store.queries.shown_jobs import mask_of_row, shown, shown_result

MOST_SHOWN = 1000  # steps, and children
_SHOWN = step_queries.Ends(steps=MOST_SHOWN, characters=2000)


def of_job(db: Session, job: JobRow) -> Record:
    """`steps` has the latest ones of `step_count`. A long result comes as text, cut to its start.

    `children` has the first children of those steps, each with the name of its step. A pipeline's
    run has its steps' `host` under `pipeline`, and the names of those that have `not_begun`.
    """
    steps = step_queries.listed(db, job.id, _SHOWN)
    step_of = {child: step.name for step in steps for child in step_queries.child_ids(step)}
    children = job_queries.these(db, list(step_of)[:MOST_SHOWN], error_cut=1000)
    return {
        "parent": step_queries.parent(db, job.id),
        "steps": _records(job, steps),
        "step_count": step_queries.count(db, job.id) if len(steps) == MOST_SHOWN else len(steps),
        "children": [_child(shown(child), step_of[child.id]) for child in children],
        "waiting_for": wait_of(db, job),
        "pipeline": _of_pipeline(job, steps),
    }


def _records(job: JobRow, steps: list[StepRow]) -> list[Record]:
    mask = mask_of_row(job)
    values = mask.values(text_of(job.args) or "") if steps else []
    is_job_finished = job.state in states.FINISHED
    return [
        {
            "name": secrets.hide(step.name, values),
            "kind": StepKind(step.kind).name.lower(),
            "status": step_queries.status_name(step, is_job_finished=is_job_finished),
            "started": iso(step.started),
            "finished": iso(step.finished),
            "until": iso(_until(job, step)),
            "children": step_queries.child_ids(step),
            "result": _result(step, mask, values),
            "error": step.error and secrets.hide(step.error, values),
        }
        for step in steps
    ]


def _result(step: StepRow, mask: Mask, values: list[str]) -> Any:
    """Children show their results themselves, since only they know which parts are secret."""
    if not step.result or step.kind == StepKind.CHILDREN:
        return None
    result = decoded(shown_result(step.result, mask, values))
    if step.kind == StepKind.SIGNAL and len(step.awaited) == 1 and isinstance(result, list):
        return result[-1]  # The signal's name stands before it.
    return result


def _of_pipeline(job: JobRow, steps: list[StepRow]) -> Record | None:
    pipeline = catalog.decode_task(job.task_spec).pipeline if job.task_spec else None
    if pipeline is None:
        return None
    not_begun = [pipelines.names_of(stage) for stage in pipeline.stages]
    for step in steps:
        if step.kind == StepKind.CHILDREN:
            begun = [name for name in not_begun if name[: pipelines.LONGEST_NAME] == step.name]
            if begun:
                not_begun.remove(begun[0])
    hosts = [decoded(step.result) for step in steps if step.kind == StepKind.CALL]
    return {
        "host": hosts[-1] if hosts else None,
        "not_begun": [] if job.state == states.DONE else not_begun,
    }


def _until(job: JobRow, step: StepRow) -> int | None:
    """A person may have given a sleeping job a new time."""
    is_its_sleep = step.status == StepStatus.WAITING and job.wait_reason == WaitReason.SLEEP
    return job.due if is_its_sleep and step.due and step.due < job.due else step.due


def _child(row: JobRow, step: str) -> Record:
    return {
        "id": row.id,
        "step": step,
        "task": row.task,
        "state": states.NAMES[row.state],
        "attempts": row.attempts,
        "started": iso(row.started),
        "finished": iso(row.finished),
        "error": row.error,
    }


def wait_of(db: Session, job: JobRow) -> Record | None:
    """What ends its durable wait: any of `signals`, all of `children`, or the time `until`."""
    if job.wait_reason not in WAIT_REASONS:
        return None
    waits = step_rows.waiting(db, [job.id])
    children = [child for step in waits for child in step_queries.child_ids(step)]
    until = min((step.due for step in waits if step.due), default=None)
    return {
        "steps": [step.name for step in waits],
        "signals": [name for one in waits if one.kind == StepKind.SIGNAL for name in one.awaited],
        "children": step_queries.unfinished(db, children),
        "until": iso(job.due if job.wait_reason == WaitReason.SLEEP else until),
    }
