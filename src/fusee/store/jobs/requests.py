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

_decode_body = msgspec.json.Decoder(RequestBody).decode


class Connections(Protocol):
    """A `Database`, whose module lies above this one."""

    def read(self, work: Callable[[Session], bool | None]) -> bool | None: ...
    def transact(self, work: Callable[[Session], bool]) -> bool: ...


def store(change: Change, owner: int, requests: Sequence[JobRequest]) -> list[Answer]:
    """The answer to each request, which is true only once the transaction has been committed.

    It comes before the outcomes, since a job may have ended just after one of its threads asked.
    """
    if not requests:
        return []
    # The transaction holds the node's row, so nobody else can take these jobs until it has ended.
    attempts = _held_attempts(change.db, owner, requests)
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

    def save_if_few(db: Session) -> bool | None:
        if len(calls) > db.most_at_once:
            return None
        attempts = [request.attempt for request in requests]
        return db.alone(lambda db: steps.save_calls_if_held(db, now, calls, owner, attempts))

    def save_all(db: Session) -> bool:
        attempts = _held_attempts(db, owner, requests, " ORDER BY id FOR UPDATE")
        if are_held := all(attempts.get(one.job) == one.attempt for one in requests):
            steps.save_calls(db, now, calls)
        return are_held

    are_stored = database.read(save_if_few)
    return database.transact(save_all) if are_stored is None else are_stored


def _held_attempts(
    db: Session, owner: int, requests: Sequence[JobRequest], locking: str = ""
) -> dict[int, int]:
    """The number of the running attempt, for each of the requests' jobs that the node holds."""
    where, ids = db.one_of("id", [request.job for request in requests])
    sql = f"SELECT id, attempt FROM fusee_job NOT INDEXED WHERE {where} AND owner = ?{locking}"
    return dict(db.query(sql, ids, owner))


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
