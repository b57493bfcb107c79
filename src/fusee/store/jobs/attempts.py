"""Stores what an attempt has to tell: how it ended, its output and its last heartbeat."""

from collections.abc import Iterable, Sequence
from typing import Any

from fusee.model import limits
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Attempt, Claim
from fusee.model.jobs.output import HALF
from fusee.store.db.dialects.base import Session

_UNREMARKABLE = (kinds.DONE, kinds.AGAIN, *kinds.NOT_STARTED)
_COLUMNS = (
    *("job", "number", "owner", "started", "finished", "output"),
    *("outcome", "error", "exit_code"),
    "error_class",
    *("note", "done", "total", "beat"),
    *("held_since", "held_by"),
)


def save(db: Session, owner: int, attempts: Iterable[Attempt]) -> None:
    rows: dict[int, tuple[Any, ...]] = {}
    chunked = []
    for attempt in filter(_has_news, attempts):
        claim, outcome, beat = attempt.claim, attempt.outcome, attempt.beat
        if attempt.chunks is not None:
            chunked.append(attempt)
        rows[claim.id] = (
            *(claim.id, claim.attempt, owner, attempt.started, attempt.finished, attempt.output),
            *((outcome.kind, outcome.error, outcome.exit_code) if outcome else (None,) * 3),
            outcome and outcome.error_class,
            *((beat.note, beat.done, beat.total, beat.at) if beat else (None,) * 4),
            *((attempt.hold.since, attempt.hold.by) if attempt.hold else (None,) * 2),
        )
        if outcome and claim.attempt > limits.ATTEMPTS:
            for table in ("fusee_attempt", "fusee_output"):
                sql = f"DELETE FROM {table} WHERE job = ? AND number <= ?"
                db.execute(sql, claim.id, claim.attempt - limits.ATTEMPTS)
    if chunked:
        _save_chunks(db, chunked)
    if not rows:
        return
    # Columns that are empty in every row are left out, which saves most of the cost of a row.
    by_column = zip(_COLUMNS, zip(*rows.values(), strict=True), strict=True)
    filled = {name: values for name, values in by_column if values.count(None) < len(rows)}
    db.upsert("fusee_attempt", list(filled), list(zip(*filled.values(), strict=True)))


def _save_chunks(db: Session, attempts: list[Attempt]) -> None:
    """Appends running attempts' output. One that has ended has it all in its own row instead."""
    delete = "DELETE FROM fusee_output WHERE job = ? AND number = ?"
    rows = []
    for attempt in attempts:
        key = attempt.claim.id, attempt.claim.attempt
        if attempt.outcome:
            db.send(delete, *key)
        elif attempt.chunks:
            rows += [(*key, *chunk) for chunk in attempt.chunks]
            if (tail_start := attempt.chunks[-1].end - HALF) > HALF:
                db.send(f"{delete} AND reaches > ? AND reaches <= ?", *key, HALF, tail_start)
    db.upsert("fusee_output", ["job", "number", "reaches", "data"], rows)


def first_starts(db: Session, resumed: Sequence[Claim]) -> dict[int, int]:
    """By job, when its attempt began, which was before its durable waits."""
    return _by_job(resumed, db.query(*_before_wait(db, resumed, "started"))) if resumed else {}


def send_output_along(db: Session, resumed: Sequence[Claim]) -> None:
    """Gives each claim what its attempt had printed when it came to its last durable wait."""

    def attach(rows: list[Any]) -> None:
        printed = _by_job(resumed, rows)
        for claim in resumed:
            claim.earlier_output = bytes(printed.get(claim.id, b""))

    db.query_later(attach, *_before_wait(db, resumed, "output"))


def _before_wait(db: Session, resumed: Sequence[Claim], column: str) -> tuple[str, object, object]:
    of_jobs, jobs = db.one_of("job", [claim.id for claim in resumed])
    of_numbers, numbers = db.one_of("number", list({claim.attempt for claim in resumed}))
    sql = f"SELECT job, number, {column} FROM fusee_attempt WHERE {of_jobs} AND {of_numbers}"
    return sql, jobs, numbers


def _by_job(claims: Sequence[Claim], rows: list[Any]) -> dict[int, Any]:
    numbers = {claim.id: claim.attempt for claim in claims}
    return {job: value for job, number, value in rows if value and numbers[job] == number}


def _has_news(attempt: Attempt) -> bool:
    outcome = attempt.outcome
    if outcome is None or outcome.kind not in _UNREMARKABLE:
        return True
    if attempt.claim.resumes and outcome.kind == kinds.DONE:  # its row says that it waits
        return True
    return bool(attempt.beat or attempt.output) or outcome.exit_code is not None
