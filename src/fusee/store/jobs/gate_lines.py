"""Reads who stands at gates."""

from collections.abc import Collection

from fusee.model.states import BLOCKED, WaitReason
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import Front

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
