"""Nodes' rows: joining, leases, and taking back the jobs of the dead.

A node's id is the token of its claims. It is never reused, and a node that was given up for dead
joins again under a new one, so nothing that it writes about its old jobs has any effect.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.model import states
from fusee.model.outcome import Attempt, Claim
from fusee.model.settle import Settled, blame
from fusee.store.catalog import canonical
from fusee.store.change import Change
from fusee.store.db import migrations
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.jobs import claims, outcomes


class Reaped(Exception):
    """Another node has given this one up for dead, and taken its jobs."""


class Owner(NamedTuple):
    id: int
    presence: str  # names its lock file on its own machine
    host: str
    pid: int
    started: int
    renewed: int
    expires: int
    info: str

    def __str__(self) -> str:
        return f"node {self.id} (PID {self.pid} on {self.host})"


def join(
    change: Change, presence: str, host: str, pid: int, lease: int, info: Mapping[str, Any]
) -> int:
    now = change.now
    row = (presence, host, pid, now, now, now + lease, canonical(info))
    shared = {"app": change.app}
    return change.db.insert("fusee_owner", Owner._fields[1:], [row], shared=shared, ids=True)[0]


def listed(db: Session, app: str) -> list[Owner]:
    sql = f"SELECT {', '.join(Owner._fields)} FROM fusee_owner WHERE app = ? ORDER BY id"
    return [Owner(*row) for row in db.query(sql, app)]


def renew(db: Session, owner: int, presence: str, lease: int, turn: int, confirmed: int) -> None:
    """Begins each turn. It holds the node's row, which a reaper must lock, until the commit.

    A row that is behind the `confirmed` turn means that the database has lost commits, in a crash
    or a failover. What it says of this node's jobs is then wrong, and the node must start afresh.
    """
    sql = (
        "UPDATE fusee_owner SET renewed = NOW, expires = NOW + ?, turn = ? "
        "WHERE id = ? AND presence = ? AND turn >= ? "  # a restored backup may reuse the id
        "AND (SELECT value FROM fusee_meta WHERE name = 'version') <= ?"
    )
    if not db.execute(sql, lease, turn, owner, presence, confirmed, len(migrations.STEPS)):
        migrations.version_of(db)  # raises if a newer release has changed the schema
        raise Reaped


def last_turn(db: Session, owner: int) -> int:
    """Whether a commit took effect. The lock waits for one that is still under way."""
    turn: int | None = db.value("SELECT turn FROM fusee_owner WHERE id = ? FOR UPDATE", owner)
    if turn is None:
        raise Reaped
    return turn


def describe(db: Session, owner: int, info: Mapping[str, Any]) -> None:
    db.execute("UPDATE fusee_owner SET info = ? WHERE id = ?", canonical(info), owner)


def reap(change: Change, owner: Owner, cause: str, lapsed: bool) -> list[Settled] | None:
    """Takes back a dead node's jobs. None if it has renewed, or another reaper was first."""
    db = change.db
    sql = "SELECT renewed FROM fusee_owner WHERE id = ? FOR UPDATE SKIP LOCKED"
    if (renewed := db.value(sql, owner.id)) is None or (lapsed and renewed != owner.renewed):
        return None
    held = db.records(
        Claim,
        claims.COLUMNS.replace("attempt + 1", "attempt"),
        f"FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(states.RUNNING)} "
        "AND app = ? AND owner = ?",
        change.app,
        owner.id,
    )
    endings = blame(held, f"{owner} {cause}")
    settled = outcomes.record(change, owner.id, list(map(Attempt, held, endings)))
    leave(db, owner.id)
    change.note("", "node died", f"{owner} {cause}; {len(held)} of its jobs were taken back")
    return settled


def acquit(db: Session, jobs: list[int]) -> None:
    """A node that was only cut off clears its jobs of the suspicion that its absence raised."""
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? FOR UPDATE SKIP LOCKED"
    db.execute("UPDATE fusee_job NOT INDEXED SET suspect = 0 WHERE id IN ?", db.column(sql, jobs))


def leave(db: Session, owner: int) -> None:
    db.execute("DELETE FROM fusee_owner WHERE id = ?", owner)
    db.execute("DELETE FROM fusee_declared WHERE owner = ?", owner)
