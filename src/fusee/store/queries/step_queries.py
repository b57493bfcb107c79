"""Reads a job's steps, children and parent for people and programs."""

from typing import NamedTuple

from fusee.model.jobs.steps import StepKind, StepRow, StepStatus
from fusee.store.db.dialects.base import Session


class Ends(NamedTuple):
    """How many of a job's steps are read, and how much of each result."""

    steps: int  # the latest
    characters: int


def listed(db: Session, job: int, ends: Ends | None = None) -> list[StepRow]:
    """In the order in which they began."""
    result = f"SUBSTR(result, 1, {ends.characters})" if ends else "result"
    columns = ", ".join(result if name == "result" else name for name in StepRow._fields)
    rows = db.query(
        f"SELECT {columns} FROM fusee_step WHERE job = ? ORDER BY place DESC, started DESC LIMIT ?",
        job,
        ends.steps if ends else 1 << 62,
    )
    return [StepRow(*row) for row in reversed(rows)]


def count(db: Session, job: int) -> int:
    return int(db.value("SELECT count(*) FROM fusee_step WHERE job = ?", job))


def child_ids(step: StepRow) -> list[int]:
    return step.awaited if step.kind == StepKind.CHILDREN else []


def unfinished(db: Session, ids: list[int]) -> list[int]:
    return sorted(db.column("SELECT id FROM fusee_job NOT INDEXED WHERE id IN ?", ids))


def parent(db: Session, job: int) -> int | None:
    each = (f"SELECT parent FROM {table} WHERE id = ?" for table in ("fusee_job", "fusee_history"))
    found = db.value(" UNION ALL ".join(each), job, job)
    return found if isinstance(found, int) else None


def status_name(step: StepRow, *, is_job_finished: bool) -> str:
    """`waiting`, `done`, `failed`, or `dropped` for a wait that the job has given up."""
    status = StepStatus(step.status)
    if status is StepStatus.FATAL:
        status = StepStatus.FAILED
    elif status is StepStatus.WAITING and is_job_finished:
        status = StepStatus.DROPPED
    return status.name.lower()


def count_listeners(db: Session, app: str, name: str) -> int:
    sql = (
        "SELECT count(*) FROM fusee_listener l WHERE app = ? AND name = ? "
        "AND (SELECT id FROM fusee_job j WHERE j.id = l.job) IS NOT NULL"
    )
    return int(db.value(sql, app, name))


def run_in_place(db: Session, gate: int) -> int | None:
    """A run that is in a durable wait, and keeps its place at this gate."""
    job: int | None = db.value("SELECT min(job) FROM fusee_wait WHERE gate = ?", gate)
    return job
