"""Stores what running jobs have asked for, inside a transaction of their node."""

from collections.abc import Callable, Sequence
from typing import Protocol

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

_HELD = "SELECT id, attempt FROM fusee_job NOT INDEXED WHERE id IN ? AND owner = ?"
_decode_body = msgspec.json.Decoder(RequestBody).decode


class Connections(Protocol):
    """A `Database`, whose module lies above this one."""

    def read(self, work: Callable[[Session], bool]) -> bool: ...
    def transact(self, work: Callable[[Session], bool]) -> bool: ...


def store(change: Change, owner: int, requests: Sequence[JobRequest]) -> list[Answer]:
    """The answer to each request, which is true only once the transaction has been committed.

    It comes before the outcomes, since a job may have ended just after one of its threads asked.
    """
    if not requests:
        return []
    # The transaction holds the node's row, so nobody else can take these jobs until it has ended.
    attempts = dict(change.db.query(_HELD, [request.job for request in requests], owner))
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


def store_if_steps(
    database: Connections, owner: int, now: int, requests: Sequence[JobRequest]
) -> bool:
    """Commits steps outside any turn. If this says False or raises, `store` must see to them all.

    That is right even if they were committed after all, since storing a step twice does no harm.
    Whoever takes a job from its node locks the job's row too, and so sees its step or prevents it.
    """
    calls = []
    for request in requests:
        if not isinstance(call := _decode_body(request.body), SaveStep):
            return False
        calls.append((request.job, call))

    def save_one(db: Session) -> bool:
        [(job, call)], attempt = calls, requests[0].attempt
        return steps.save_call_if_held(db, now, call, job=job, owner=owner, attempt=attempt)

    def save_all(db: Session) -> bool:
        attempts = dict(
            db.query(f"{_HELD} ORDER BY id FOR UPDATE", [job for job, _ in calls], owner)
        )
        if are_held := all(attempts.get(one.job) == one.attempt for one in requests):
            steps.save_calls(db, now, calls)
        return are_held

    if len(calls) == 1:
        return database.read(lambda db: db.alone(save_one))
    return database.transact(save_all)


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
