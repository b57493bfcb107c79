"""The rows of a job's steps."""

from collections.abc import Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import msgspec

from fusee.model.jobs.outcome import Claim
from fusee.model.jobs.steps import StepKind, StepRow, StepStatus, StoredStep
from fusee.model.nodes.messages import SaveStep
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.change import BATCH

_SMALL_RESULT = 2000  # characters


_CALL_COLUMNS = (*StepRow._fields[:8], "result")
_SAVE_IF_HELD = (
    f"INSERT INTO fusee_step ({', '.join(_CALL_COLUMNS)}) "
    f"SELECT {', '.join('?' * len(_CALL_COLUMNS))} FROM fusee_job NOT INDEXED "
    "WHERE id = ? AND owner = ? AND attempt = ? FOR UPDATE"
)


def select(db: Session, where: str, *values: object) -> list[StepRow]:
    sql = f"SELECT {', '.join(StepRow._fields)} FROM fusee_step WHERE {where}"
    return sorted(map(StepRow._make, db.query(sql, *values)), key=lambda row: row.place)


def waiting(db: Session, jobs: list[int]) -> list[StepRow]:
    where, ids = db.one_of("job", jobs)
    return select(db, f"{where} AND status = {StepStatus.WAITING:d}", ids) if jobs else []


def save_calls(db: Session, now: int, calls: Iterable[tuple[int, SaveStep]]) -> None:
    """Each comes with its job. Of two with one key, the earlier was cut off before it returned."""
    rows = {(job, call.key): _call_row(job, call, now) for job, call in calls}
    db.upsert("fusee_step", _CALL_COLUMNS, list(rows.values()))


def save_calls_if_held(
    db: Session, now: int, calls: Sequence[tuple[int, SaveStep]], owner: int, attempts: list[int]
) -> bool:
    """One statement for each, which needs no transaction. False if an attempt has lost its job."""
    rows = [
        (*_call_row(job, call, now), job, owner, attempt)
        for (job, call), attempt in zip(calls, attempts, strict=True)
    ]
    rows.sort(key=itemgetter(0))  # Jobs are locked in the order of their ids.
    return db.execute_each(_SAVE_IF_HELD, rows) == len(rows)


def _call_row(job: int, call: SaveStep, now: int) -> tuple[object, ...]:
    kind, status, started = int(StepKind.CALL), int(StepStatus.DONE), now - call.took
    return job, call.key, kind, status, call.place, started, call.name, now, call.result


def add(db: Session, step: StepRow) -> None:
    db.insert("fusee_step", StepRow._fields, [step])


def save(db: Session, step: StepRow) -> None:
    db.send(
        "UPDATE fusee_step SET status = ?, started = ?, finished = ?, due = ?, duration = ?, "
        "signal_id = ?, awaits = ?, error = ?, result = ? WHERE job = ? AND name_key = ?",
        *(int(step.status), step.started, step.finished, step.due, step.duration),
        *(step.signal_id, step.awaits, step.error, step.result, step.job, step.name_key),
    )


def set_status(db: Session, job: int, key: int, status: StepStatus) -> None:
    sql = "UPDATE fusee_step SET status = ? WHERE job = ? AND name_key = ?"
    db.send(sql, int(status), job, key)


def for_replay(db: Session, job: int) -> list[StoredStep]:
    sql = "SELECT name_key, kind, status, place, result, error FROM fusee_step WHERE job = ?"
    return [StoredStep(*row) for row in db.query(sql, job)]


def send_along(db: Session, claims: Sequence[Claim]) -> None:
    """Saves resumed jobs the request for their steps. Those that have stored much still ask."""
    where, ids = db.one_of("job", [claim.id for claim in claims])
    db.query_later(
        partial(_attach, claims),
        f"SELECT job, length(result), name_key, kind, status, place, "
        f"CASE WHEN length(result) <= {_SMALL_RESULT} THEN result END, error "
        f"FROM fusee_step WHERE {where} ORDER BY job LIMIT {BATCH}",
        ids,
    )


def _attach(claims: Sequence[Claim], rows: list[Any]) -> None:
    incomplete = {job for job, size, *_ in rows if size and size > _SMALL_RESULT}
    if len(rows) == BATCH:
        incomplete.add(rows[-1][0])
    by_job: dict[int, list[StoredStep]] = {}
    for job, _, *stored in rows:
        if job not in incomplete:
            by_job.setdefault(job, []).append(StoredStep(*stored))
    for claim in claims:
        claim.steps = by_job.get(claim.id)


def children_of(db: Session, jobs: list[int], first_place: int = 0) -> list[int]:
    sql = f"SELECT awaits FROM fusee_step WHERE job IN ? AND kind = {StepKind.CHILDREN:d}"
    found = db.column(f"{sql} AND place >= ?", jobs, first_place)
    # Two stages of a pipeline share a job if a deploy has changed one into the other.
    return list(dict.fromkeys(child for ids in found for child in msgspec.json.decode(ids)))


def having_any(db: Session, jobs: list[int]) -> set[int]:
    sql = "SELECT DISTINCT job FROM fusee_step WHERE job IN ?"
    return set(db.column(sql, jobs)) if jobs else set()


def forget(db: Session, jobs: list[int], first_place: int = 0) -> None:
    """A wait that is kept listens again once its job comes to it."""
    db.send("DELETE FROM fusee_step WHERE job IN ? AND place >= ?", jobs, first_place)
    db.delete("fusee_listener", "job", jobs, index="fusee_listener_job")
