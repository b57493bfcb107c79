"""For each key, its latest job, and a number that a rule keeps along with it.

A row is deleted when its job is pruned, so a job's run costs this table nothing.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from fusee.store.db.dialects.base import Session

NO_JOB = 0


class Latest(NamedTuple):
    job: int
    mark: int


def read(db: Session, ids: Collection[int], locking: str = "") -> dict[int, Latest]:
    sql = f"SELECT id, job, mark FROM fusee_latest NOT INDEXED WHERE id IN ? ORDER BY id{locking}"
    return {key: Latest(job, mark) for key, job, mark in db.query(sql, list(ids))}


def lock(db: Session, ids: Collection[int], *, wait: bool) -> dict[int, Latest]:
    """The rows that are locked now. One that was missing is made, with no job."""
    missing = sorted(set(ids).difference(read(db, ids)))
    shared = {"job": NO_JOB, "mark": 0}
    db.insert("fusee_latest", ["id"], list(zip(missing)), shared=shared, ignore=True)
    return read(db, ids, " FOR UPDATE" if wait else " FOR UPDATE SKIP LOCKED")


def save(db: Session, rows: Mapping[int, Latest]) -> None:
    db.update("fusee_latest", ["id", "job", "mark"], [(key, *row) for key, row in rows.items()])


def put(db: Session, jobs: Mapping[int, int]) -> None:
    """Like `save`, for keys that may have no row yet and that need no number."""
    rows = [(key, job, 0) for key, job in sorted(jobs.items())]
    db.upsert("fusee_latest", ["id", "job", "mark"], rows)


def forget(db: Session, jobs: list[int]) -> None:
    db.delete("fusee_latest", "job", jobs, index="fusee_latest_job")
