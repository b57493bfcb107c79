"""Reads an attempt's output: chunks while it runs, and one value once it has ended."""

from fusee.model.jobs.output import Chunk, Excerpt, chunks_of, excerpt
from fusee.store.db.dialects.base import Session


def read(db: Session, job: int, attempt: int, offset: int = 0) -> Excerpt:
    """The attempt's output from `offset` on. To follow it, pass each excerpt's offset to the next.

    Read the attempt's outcome first: if it had ended by then, this excerpt is its last.
    """
    sql = (
        "SELECT reaches, data FROM fusee_output WHERE job = ? AND number = ? AND reaches >= ? "
        "ORDER BY reaches"
    )
    chunks = [Chunk(end, bytes(data)) for end, data in db.query(sql, job, attempt, offset)]
    if not chunks:
        sql = "SELECT output FROM fusee_attempt WHERE job = ? AND number = ?"
        chunks = chunks_of(bytes(db.value(sql, job, attempt) or b""))
    return excerpt(chunks, offset)


def attempts_in_chunks(db: Session, job: int) -> list[int]:
    """The job's running attempt, and those whose node died."""
    return db.column("SELECT DISTINCT number FROM fusee_output WHERE job = ?", job)


def having_any(db: Session, jobs: list[int]) -> set[int]:
    sql = (
        "SELECT job FROM fusee_attempt WHERE job IN ? AND length(output) > 0 "
        "UNION SELECT job FROM fusee_output WHERE job IN ?"
    )
    return set(db.column(sql, jobs, jobs)) if jobs else set()
