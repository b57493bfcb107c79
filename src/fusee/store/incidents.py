"""What has been alerted and has not yet recovered. The row's lock makes it once over all nodes.

Something that keeps failing and recovering would send two alerts a round. So an incident that
comes back for the second time stays open, and silent, until it has been calm for an hour.
"""

from typing import NamedTuple

from fusee.store.db.dialects.base import Session
from fusee.store.jobs.change import Change
from fusee.timing.moments import SECOND

CALM = 3600 * SECOND
_FLAPS = 2
_BY_KEY = "app = ? AND kind = ? AND subject = ?"


class Incident(NamedTuple):
    kind: str
    subject: str
    opened: int
    closed: int | None
    seen: int  # when its cause was last observed
    flaps: int  # how often it has come back soon after a recovery

    @property
    def is_flapping(self) -> bool:
        return self.flaps >= _FLAPS

    def is_held_open(self, now: int) -> bool:
        return self.is_flapping and now - self.seen < CALM


_SELECT = f"SELECT {', '.join(Incident._fields)} FROM fusee_incident WHERE"


def unresolved(db: Session, app: str) -> list[Incident]:
    sql = f"{_SELECT} app = ? AND closed IS NULL ORDER BY subject, kind"
    return [Incident(*row) for row in db.query(sql, app)]


def report(change: Change, kind: str, subject: str, not_before: int = 0) -> Incident | None:
    """The incident, if this begins one. One that was last seen before `not_before` is over."""
    db, now = change.db, change.now
    key = (change.app, kind, subject)
    columns = ["app", "kind", "subject", "opened", "closed"]
    db.insert("fusee_incident", columns, [(*key, 0, 0)], ignore=True)  # a row to lock
    rows = db.query(f"{_SELECT} {_BY_KEY} FOR UPDATE", *key)
    if not rows:  # Another node has just pruned it.
        return report(change, kind, subject, not_before)
    old = Incident(*rows[0])
    if old.closed is None and (old.seen >= not_before or old.is_held_open(now)):
        db.execute(f"UPDATE fusee_incident SET seen = ? WHERE {_BY_KEY}", now, *key)
        return None
    is_back_soon = old.closed is not None and not old.is_flapping and now - old.closed < CALM
    flaps = old.flaps + 1 if is_back_soon else 0
    sql = (
        f"UPDATE fusee_incident SET opened = ?, closed = NULL, seen = ?, flaps = ? WHERE {_BY_KEY}"
    )
    db.execute(sql, now, now, flaps, *key)
    return Incident(kind, subject, opened=now, closed=None, seen=now, flaps=flaps)


def resolve(change: Change, incident: Incident) -> bool:
    """Whether this closes it: not if it is flapping, or another node has seen more of it."""
    if incident.is_held_open(change.now):
        return False
    sql = f"UPDATE fusee_incident SET closed = ? WHERE {_BY_KEY} AND closed IS NULL AND seen = ?"
    key = (change.app, incident.kind, incident.subject)
    return bool(change.db.execute(sql, change.now, *key, incident.seen))


def retract(change: Change, incident: Incident) -> None:
    """Forgets an incident whose alert reached nobody, so that the next report begins it again."""
    sql = f"DELETE FROM fusee_incident WHERE {_BY_KEY} AND opened = ?"
    change.db.execute(sql, change.app, incident.kind, incident.subject, incident.opened)


def rewind(change: Change) -> None:
    """After a step back of the clock, an incident is held open for an hour at most."""
    for column in "seen", "closed":
        sql = f"UPDATE fusee_incident SET {column} = ? WHERE app = ? AND {column} > ?"
        change.db.execute(sql, change.now, change.app, change.now)


def prune(change: Change) -> None:
    sql = "DELETE FROM fusee_incident WHERE app = ? AND closed > 0 AND closed < ?"
    change.db.execute(sql, change.app, change.now - CALM)
