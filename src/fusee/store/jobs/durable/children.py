"""The jobs that `job.run` enqueues, and what their ends mean for their parent's step."""

from fusee.model import limits, states
from fusee.model.jobs.steps import StepRow, StepStatus
from fusee.model.states import EndReason
from fusee.model.text.cleaning import storable
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import control
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.durable import steps

_FINISHED = "FROM fusee_history NOT INDEXED WHERE id IN ?"


def ending(change: Change, step: StepRow) -> StepRow | None:
    """The step with its result or its failure, once all its children have ended."""
    db, ids = change.db, step.awaited
    # Children mostly run in order, so in a large fan-out the last one spares a look at the rest.
    if len(ids) > 1 and (_unfinished(db, ids[-1:]) or _unfinished(db, ids)):
        return None
    rows = db.query(f"SELECT id, end_reason, length(result) {_FINISHED}", ids) if ids else []
    reasons = {job: reason for job, reason, _ in rows}
    if missing := [job for job in ids if job not in reasons]:
        if _unfinished(db, missing) or db.query(f"SELECT 1 {_FINISHED} LIMIT 1", missing):
            return None  # whoever is moving it will have the parent reviewed again
        return _failed(step, f"Job {missing[0]} has been deleted, so it has no result.")
    if followers := [job for job in ids if reasons[job] == EndReason.PARENT_CANCELLED]:
        control.retry(change, followers, only=[states.CANCELLED])  # their parent is back
        return None
    succeeded = (EndReason.SUCCEEDED, EndReason.SKIPPED)
    if failures := [job for job in ids if reasons[job] not in succeeded]:
        return _failed(step, _describe(db, failures, len(ids)))
    if (size := sum(size or 0 for _, _, size in rows)) > limits.CHILDREN_BYTES:
        return _failed(
            step,
            f"The children's results take {size:,} bytes, and the limit is "
            f"{limits.CHILDREN_BYTES:,}. Store the data elsewhere and return its id or path.",
        )
    results = dict(db.query(f"SELECT id, result {_FINISHED}", ids)) if size else {}
    joined = ",".join(results.get(job) or "null" for job in ids)
    return step._replace(status=StepStatus.DONE, result=f"[{joined}]")


def _unfinished(db: Session, ids: list[int]) -> bool:
    return bool(db.query("SELECT 1 FROM fusee_job NOT INDEXED WHERE id IN ? LIMIT 1", ids))


def _failed(step: StepRow, error: str) -> StepRow:
    return step._replace(status=StepStatus.FAILED, error=storable(error, limits.ERROR))


def _describe(db: Session, failures: list[int], total: int) -> str:
    [(job, task, state, error)] = db.query(
        f"SELECT id, task, state, error {_FINISHED}", failures[:1]
    )
    ended = {states.DONE: "has no result", states.CANCELLED: "was cancelled"}.get(state, "failed")
    count = f" ({len(failures):,} of {total:,} did not succeed)" if total > 1 else ""
    return f"Job {job} ({task}) {ended}{count}: {error}"


def retry_failed(change: Change, step: StepRow) -> None:
    control.retry(change, step.awaited, only=[states.FAILED, states.CANCELLED])


def cancel(change: Change, parents: list[int], message: str, first_place: int = 0) -> bool:
    """Cancels a batch of the jobs' unfinished children. Says whether there may be more."""
    if not (children := steps.children_of(change.db, parents, first_place)):
        return False
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? AND stop_reason IS NULL LIMIT ?"
    ids = change.db.column(sql, children, BATCH)
    control.cancel(change, ids, message, EndReason.PARENT_CANCELLED)
    change.budget -= len(ids)
    return len(ids) == BATCH


def with_living_parent(db: Session, parents: dict[int, int]) -> set[int]:
    """Those of the children whose parent, given for each, has not been pruned."""
    ids = list(set(parents.values()))
    sql = f"SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? UNION ALL SELECT id {_FINISHED}"
    living = set(db.column(sql, ids, ids)) if ids else set()
    return {child for child, parent in parents.items() if parent in living}
