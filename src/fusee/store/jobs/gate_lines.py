"""Reads who stands at gates, and keeps the front for runs that are under way."""

from collections.abc import Collection

from fusee.model.states import BLOCKED, WaitReason
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import Front

_FRONT_PLACE = -1_000_000_001  # ahead of the highest priority
_AT_GATE = "INDEXED BY fusee_job_gate WHERE gate = {}"
_ANY = Front("fusee_job", "id", f"{_AT_GATE} ORDER BY state, wait_reason, place, id")
_BLOCKED = Front(
    "fusee_job",
    "id",
    f"{_AT_GATE} AND state = {BLOCKED} AND wait_reason = {WaitReason.GATE:d} ORDER BY place, id",
)


def first_blocked(db: Session, gates: Collection[int], count: int) -> dict[int, int]:
    """Up to `count` jobs from the front of each gate, each with its gate."""
    rows = db.fronts(_BLOCKED, sorted(gates), count) if gates else []
    return {job: gate for gate, job in rows}


def keep_at_front(db: Session, runs: list[int]) -> None:
    """The runs begin a wait. They pass their gates anew after it, and no other may get in first."""
    db.update("fusee_job", ["id", "place"], [(run, _FRONT_PLACE) for run in runs])


def at_front(db: Session, ids: list[int]) -> set[int]:
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? AND place = ?"
    return set(db.column(sql, ids, _FRONT_PLACE)) if ids else set()


def leave_front(db: Session, ids: list[int]) -> None:
    if ids:
        sql = "UPDATE fusee_job NOT INDEXED SET place = -COALESCE(priority, 0) WHERE id IN ?"
        db.send(f"{sql} AND place = ?", ids, _FRONT_PLACE)


def deserted(db: Session, gates: set[int]) -> set[int]:
    """Those at which no job waits or has a place."""
    return gates.difference([gate for gate, _ in db.fronts(_ANY, sorted(gates), 1)])


def sure_to_open(db: Session, gates: Collection[int]) -> set[int]:
    """Those that a node will look at after this transaction, without being told to.

    A job is blocked at each, and it is locked, so no node can let it through before the commit.
    """
    if not (gate_of := first_blocked(db, gates, 1)):
        return set()
    sql = (
        "SELECT gate FROM fusee_job NOT INDEXED WHERE id IN ? "
        f"AND wait_reason = {WaitReason.GATE:d} FOR UPDATE SKIP LOCKED"
    )
    return set(db.column(sql, list(gate_of)))
