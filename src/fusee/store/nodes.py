"""Nodes' rows: joining, leases, and taking back the jobs of the dead.

A node's id is the token of its claims. It is never reused, and a node that was given up for dead
joins again under a new one, so nothing that it writes about its old jobs has any effect.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.model.jobs.outcome import Attempt
from fusee.model.jobs.settle import Settled, blame
from fusee.store import fleet
from fusee.store.catalog import canonical
from fusee.store.db import migrations
from fusee.store.db.dialects.base import Session
from fusee.store.hosts import known_hosts
from fusee.store.jobs import claims
from fusee.store.jobs.change import Change, Death
from fusee.store.schedules import runs
from fusee.timing.moments import SECOND


class Reaped(Exception):
    """Another node has given this one up for dead, and taken its jobs."""


class Owner(NamedTuple):
    id: int
    presence: str  # names its lock file on its own machine
    host: str  # its machine's own name, whatever FUSEE_HOST says
    pid: int
    started: int
    renewed: int
    expires: int
    stuck_since: int | None
    info: str

    @property
    def settings(self) -> fleet.NodeInfo:
        return fleet.info_of(self.info, self.host)

    @property
    def lease(self) -> float:
        return (self.expires - self.renewed) / SECOND

    def __str__(self) -> str:
        return f"node {self.id} (PID {self.pid} on {self.settings.host})"


def join(
    change: Change, presence: str, host: str, pid: int, lease: int, info: Mapping[str, Any]
) -> int:
    now = change.now
    row = (presence, host, pid, now, now, now + lease, None, canonical(info))
    shared = {"app": change.app}
    [node] = change.db.insert("fusee_owner", Owner._fields[1:], [row], shared=shared, ids=True)
    labels = None
    if "labels" in info:  # A host has the labels of all its nodes.
        everyone = [owner.settings for owner in listed(change.db, change.app)]
        labels = list({name for one in everyone if one.host == info["host"] for name in one.labels})
    known_hosts.note_arrival(
        change.db, change.app, now, node=node, host=info["host"], labels=labels
    )
    return node


def listed(db: Session, app: str) -> list[Owner]:
    sql = f"SELECT {', '.join(Owner._fields)} FROM fusee_owner WHERE app = ? ORDER BY id"
    return [Owner(*row) for row in db.query(sql, app)]


class Renewal(NamedTuple):
    owner: int
    presence: str
    lease: int
    turn: int
    confirmed: int  # the last turn that the node knows to be committed
    stuck_for: int | None  # how long it has been unable to get a real turn through


def renew(db: Session, renewal: Renewal) -> None:
    """Begins each turn. It holds the node's row, which a reaper must lock, until the commit.

    A row that is behind the confirmed turn means that the database has lost commits, in a crash
    or a failover. What it says of this node's jobs is then wrong, and the node must start afresh.
    Reaped may be raised by the transaction's next statement, or in place of its commit.
    """
    owner, presence, lease, turn, confirmed, stuck_for = renewal
    sql = (
        "UPDATE fusee_owner SET renewed = NOW, expires = NOW + ?, stuck_since = NOW - ?, turn = ? "
        "WHERE id = ? AND presence = ? AND turn >= ? "  # a restored backup may reuse the id
        "AND (SELECT value FROM fusee_meta WHERE name = 'compatible') <= ?"
    )
    values = (lease, stuck_for, turn, owner, presence, confirmed, len(migrations.STEPS))

    def refuse() -> None:
        migrations.version_of(db)  # raises if a newer release has changed the schema
        raise Reaped

    db.require(refuse, sql, *values)


def last_turn(db: Session, owner: int) -> int:
    """Whether a commit took effect. The lock waits for one that is still under way."""
    turn: int | None = db.value("SELECT turn FROM fusee_owner WHERE id = ? FOR UPDATE", owner)
    if turn is None:
        raise Reaped
    return turn


def describe(db: Session, owner: int, info: Mapping[str, Any]) -> None:
    db.execute("UPDATE fusee_owner SET info = ? WHERE id = ?", canonical(info), owner)


class Watcher(NamedTuple):
    node: int
    group: int
    load: int


def watchers(db: Session, app: str, group: int) -> list[Watcher]:
    """One that is stuck, or is late with its renewal, does not count."""
    sql = (
        "SELECT id, watch_group, watch_load FROM fusee_owner WHERE app = ? AND watch_group = ? "
        "AND stuck_since IS NULL AND NOW < renewed + (expires - renewed) / 3"
    )
    return [Watcher(*row) for row in db.query(sql, app, group)]


def set_watcher(db: Session, owner: int, watcher: Watcher | None) -> None:
    group, load = (watcher.group, int(watcher.load)) if watcher else (None, None)
    sql = "UPDATE fusee_owner SET watch_group = ?, watch_load = ? WHERE id = ?"
    db.send(sql, group, load, owner)


def withdraw(change: Change, owner: int, info: Mapping[str, Any]) -> None:
    """The node keeps its lease and its jobs, but what it declared counts no more."""
    describe(change.db, owner, info)
    _forget_declarations(change, owner)


def reap(change: Change, owner: Owner, cause: str, *, lease_expired: bool) -> list[Settled] | None:
    """Takes back a dead node's jobs. None if it has renewed, or another reaper was first."""
    sql = "SELECT renewed FROM fusee_owner WHERE id = ? FOR UPDATE SKIP LOCKED"
    renewed = change.db.value(sql, owner.id)
    if renewed is None or (lease_expired and renewed != owner.renewed):
        return None
    held = claims.held_by(change, owner.id)
    endings = zip(held, blame(held, f"{owner} {cause}"), strict=True)
    # Its last renewal is the last time that its jobs are known to have been running.
    attempts = [Attempt(claim, outcome, finished=renewed) for claim, outcome in endings]
    settled = runs.record(change, owner.id, attempts)
    leave(change, owner.id, last_seen=renewed)
    message = f"{owner} {cause}; {len(held)} of its jobs were taken back"
    change.note("", "node died", message)
    change.deaths.append(Death(owner.host, lease_expired, message))
    return settled


def leave(change: Change, owner: int, last_seen: int = 0) -> None:
    change.db.execute("DELETE FROM fusee_owner WHERE id = ?", owner)
    known_hosts.note_departure(change.db, change.app, owner, last_seen or change.now)
    _forget_declarations(change, owner, last_seen)


def _forget_declarations(change: Change, owner: int, last_seen: int = 0) -> None:
    change.db.execute("DELETE FROM fusee_declared WHERE owner = ?", owner)
    change.departed = max(change.departed or 0, last_seen)
