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
_ONE = "app = ? AND kind = ? AND subject = ?"


class Incident(NamedTuple):
    kind: str
    subject: str
    opened: int
    closed: int | None
    seen: int  # when the trouble last happened
    flaps: int  # how often it has come back soon after a recovery

    @property
    def flapping(self) -> bool:
        return self.flaps >= _FLAPS


_SELECT = f"SELECT {', '.join(Incident._fields)} FROM fusee_incident WHERE"


def unresolved(db: Session, app: str) -> list[Incident]:
    sql = f"{_SELECT} app = ? AND closed IS NULL ORDER BY subject, kind"
    return [Incident(*row) for row in db.query(sql, app)]


def report(change: Change, kind: str, subject: str, since: int = 0) -> Incident | None:
    """The incident, if this begins one. One that was last seen before `since` is over."""
    db, now, key = change.db, change.now, (change.app, kind, subject)
    columns = ["app", "kind", "subject", "opened", "closed"]
    db.insert("fusee_incident", columns, [(*key, 0, 0)], ignore=True)
    rows = db.query(f"{_SELECT} {_ONE} FOR UPDATE", *key)
    if not rows:  # another node has just pruned it
        return report(change, kind, subject, since)
    old = Incident(*rows[0])
    held = old.flapping and now - old.seen < CALM
    if old.closed is None and (old.seen >= since or held):
        db.execute(f"UPDATE fusee_incident SET seen = ? WHERE {_ONE}", now, *key)
        return None
    again = old.closed is not None and not old.flapping and now - old.closed < CALM
    new = Incident(kind, subject, now, None, now, old.flaps + 1 if again else 0)
    sql = f"UPDATE fusee_incident SET opened = ?, closed = NULL, seen = ?, flaps = ? WHERE {_ONE}"
    db.execute(sql, now, now, new.flaps, *key)
    return new


def resolve(change: Change, incident: Incident) -> bool:
    """Whether this closes it: not if it is flapping, or another node has seen more of it."""
    if incident.flapping and change.now - incident.seen < CALM:
        return False
    sql = f"UPDATE fusee_incident SET closed = ? WHERE {_ONE} AND closed IS NULL AND seen = ?"
    key = (change.app, incident.kind, incident.subject)
    return bool(change.db.execute(sql, change.now, *key, incident.seen))


def prune(change: Change) -> None:
    sql = "DELETE FROM fusee_incident WHERE app = ? AND closed > 0 AND closed < ?"
    change.db.execute(sql, change.app, change.now - CALM)
