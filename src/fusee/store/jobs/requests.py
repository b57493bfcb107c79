"""Stores what running jobs have asked for, inside a transaction of their node."""

from collections.abc import Sequence

import msgspec

from fusee.errors import NotFound
from fusee.model.calls.new_jobs import older_jobs
from fusee.model.nodes.messages import (
    Answer,
    Enqueue,
    Failed,
    JobRequest,
    NotRunning,
    RequestBody,
    Stored,
)
from fusee.store.jobs import barriers
from fusee.store.jobs.change import Change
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
    for request in requests:
        if attempts.get(request.job) == request.attempt:
            answers.append(_enqueue(change, request.number, _decode_body(request.body)))
        else:
            answers.append(NotRunning(request.number))
    return answers


def _enqueue(change: Change, number: int, body: Enqueue) -> Answer:
    older = older_jobs(body.stages)
    try:  # before the first insert, so that the transaction can go on for the other requests
        barriers.check_exist(change.db, change.app, older)
    except NotFound as error:
        return Failed.of(number, error)
    ids = insert_stages(change.db, change.app, body.stages)
    barriers.look_up_within(change, older)
    change.readied = True
    change.db.announce()
    return Stored(number, ids)
