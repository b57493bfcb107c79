"""Moves jobs between the states in which they wait."""

from collections.abc import Sequence

from fusee.model.states import BLOCKED, READY, SCHEDULED
from fusee.store.change import Change
from fusee.store.db.schema import in_state

BATCH = 2000  # rows that one step of a turn handles, so that no turn is long

Gated = Sequence[tuple[int, str | None]]  # jobs' ids and gates

RUNNABLE = f"CASE WHEN gate IS NULL THEN {READY} ELSE {BLOCKED} END"


def promote_due(change: Change) -> None:
    rows = change.db.query(
        f"SELECT id, gate FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(SCHEDULED)} "
        f"AND app = ? AND due <= ? ORDER BY due LIMIT {BATCH} FOR UPDATE SKIP LOCKED",
        change.app,
        change.now,
    )
    release(change, rows)


def release(change: Change, jobs: Gated) -> None:
    """Lets locked jobs go on to their time, their gate or their lane."""
    if jobs:
        change.db.send(
            f"UPDATE fusee_job NOT INDEXED SET state = CASE WHEN due > ? THEN {SCHEDULED} "
            f"ELSE {RUNNABLE} END WHERE id IN ?",
            change.now,
            [job for job, _ in jobs],
        )
        change.gates.update(gate for _, gate in jobs if gate)
        change.readied = True


def postpone(change: Change, jobs: Gated, until: int, reason: str | None) -> None:
    """Gives locked jobs that do not run a new time, and frees their places at their gates."""
    if jobs:
        ids = [job for job, _ in jobs]
        sql = "UPDATE fusee_job NOT INDEXED SET due = ?, error = COALESCE(?, error) WHERE id IN ?"
        change.db.send(sql, until, reason, ids)
        release(change, jobs)
