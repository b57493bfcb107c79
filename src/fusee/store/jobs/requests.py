"""Stores what running jobs have asked for, inside a transaction of their node."""

from collections.abc import Sequence

import msgspec

from fusee.errors import NotFound
from fusee.model.calls.new_jobs import Stages, older_jobs
from fusee.model.nodes.messages import (
    Answer,
    Enqueue,
    Failed,
    JobRequest,
    NotRunning,
    OpenWait,
    RequestBody,
    SaveStep,
    SendSignal,
    Stored,
)
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import barriers
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import signals, steps, waits
from fusee.store.jobs.stages import insert_stages

_decode_body = msgspec.json.Decoder(RequestBody).decode


def store(change: Change, owner: int, requests: Sequence[JobRequest]) -> list[Answer]:
    """The answer to each request, which is true only once the transaction has been committed.

    It comes before the outcomes, since a job may have ended just after one of its threads asked.
    """
    if not requests:
        return []
    # The transaction holds the node's row, so nobody else can take these jobs until it has ended.
    sql = "SELECT id, attempt FROM fusee_job NOT INDEXED WHERE id IN ? AND owner = ?"
    attempts = dict(change.db.query(sql, [request.job for request in requests], owner))
    answers: list[Answer] = []
    calls = []
    for request in requests:
        number, job = request.number, request.job
        if attempts.get(job) != request.attempt:
            answers.append(NotRunning(number))
        elif isinstance(body := _decode_body(request.body), SaveStep):
            calls.append((job, body))  # they share one statement
            answers.append(Stored(number, None))
        else:
            try:
                answers.append(Stored(number, _carry_out(change, job, body)))
            except NotFound as error:
                answers.append(Failed.of(number, error))
    steps.save_calls(change.db, change.now, calls)
    return answers


def store_if_step(db: Session, owner: int, now: int, request: JobRequest) -> bool:
    """Commits a step outside any turn. If this says False or raises, `store` must see to it.

    That is right even if the step was committed after all, since storing it twice does no harm.
    """
    call = _decode_body(request.body)
    return isinstance(call, SaveStep) and db.alone(
        lambda db: steps.save_call_if_held(
            db, now, call, job=request.job, owner=owner, attempt=request.attempt
        )
    )


def _carry_out(change: Change, job: int, body: RequestBody) -> object:
    match body:
        case Enqueue():
            return _enqueue(change, body.stages)
        case OpenWait():
            if step := waits.find(change, job, body):
                return waits.open_again(change, step, body)
            [children] = _enqueue(change, [body.children], job) if body.children else [[]]
            return waits.open_new(change, job, body, children)
        case SendSignal():
            _announce(change)
            return signals.send(change.db, change.app, body.name, body.value)
    return steps.for_replay(change.db, job)


def _enqueue(change: Change, stages: Stages, parent: int | None = None) -> list[list[int]]:
    ids = insert_stages(change.db, change.app, stages, parent)
    barriers.look_up_within(change, older_jobs(stages))
    _announce(change)
    return ids


def _announce(change: Change) -> None:
    change.readied = change.has_news_for_nodes = True
    change.db.announce()
