"""The rows of locks across machines. A row's id is its holder's token."""

import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

from fusee.store.db.dialects.base import Session
from fusee.timing.moments import SECOND

# Two special values of the column `expires`.
_ABANDONED = 0
_NEVER = 1 << 62


class HolderInfo(NamedTuple):
    """What a holder records about itself."""

    name: str
    liveness_file: str  # The holder keeps this file locked on its own machine.
    host: str
    pid: int
    started: float
    pid_space: str
    command: str
    lease: float = 15.0  # A row that version 0.1 wrote lacks this field and the next.
    renewed: float = 0.0  # The last renewal, as a Unix time on the holder's own clock.


class LockRow(NamedTuple):
    token: int
    since: int
    expires: int
    evicted: bool  # Someone has asked to replace the holder.
    holder: HolderInfo
    read_at: int  # The database's time when the row was read.

    @property
    def abandoned(self) -> bool:
        return self.expires == _ABANDONED

    @property
    def has_lease(self) -> bool:
        return self.expires != _NEVER

    @property
    def expired(self) -> bool:
        """Whether the lease has ended by the database's clock, which may have been stepped."""
        return self.expires <= self.read_at

    @property
    def expires_too_late(self) -> bool:
        """Whether more than a whole lease is left, so the database's clock has stepped back."""
        return self.has_lease and self.expires - self.read_at > self.holder.lease * SECOND


class TakeResult(NamedTuple):
    token: int | None  # It is None if the lock is held.
    other: LockRow | None  # The row of the present holder, or of the one that was displaced.


def key_of(name: str) -> str:
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()


def _select(db: Session, where: str, *values: object) -> list[LockRow]:
    sql = f"SELECT NOW, id, since, expires, evicted, holder FROM fusee_lock WHERE {where}"
    return [
        LockRow(
            token=token,
            since=since,
            expires=expires,
            evicted=bool(evicted),
            holder=HolderInfo(*json.loads(holder)),
            read_at=now,
        )
        for now, token, since, expires, evicted, holder in db.query(sql, *values)
    ]


def find(db: Session, app: str, key: str) -> LockRow | None:
    rows = _select(db, "app = ? AND name_key = ?", app, key)
    return rows[0] if rows else None


def listed(db: Session, app: str) -> list[LockRow]:
    """The locks whose lease has not ended. Their holders may have died since the last renewal."""
    return [row for row in _select(db, "app = ?", app) if not row.expired]


def take(
    db: Session,
    app: str,
    key: str,
    holder: HolderInfo,
    *,
    leased: bool,
    is_free: Callable[[LockRow], bool],
) -> TakeResult:
    """Takes the lock if it has no row, or if `is_free` accepts the row that it has."""
    now = db.now()
    expires = now + int(holder.lease * SECOND) if leased else _NEVER
    columns = ["app", "name_key", "since", "expires", "holder"]
    values = (app, key, now, expires, json.dumps(holder))
    rows: list[LockRow] = []
    while not rows:  # The holder may release the lock between the two statements.
        db.insert("fusee_lock", columns, [values], ignore=True)
        rows = _select(db, "app = ? AND name_key = ? FOR UPDATE", app, key)
    [row] = rows
    is_ours = row.holder.liveness_file == holder.liveness_file
    if not is_ours and not is_free(row):
        return TakeResult(token=None, other=row)
    # The insert above drew its id before it owned the name, so an earlier holder may have drawn a
    # higher one meanwhile. Inserting again now gives a token that is higher than all before it.
    remove(db, row.token)
    [token] = db.insert("fusee_lock", columns, [values], ids=True)
    return TakeResult(token=token, other=None if is_ours else row)


def renew(db: Session, token: int, holder: HolderInfo) -> bool:
    """Starts a new lease. Returns False if the lock has passed to another holder."""
    sql = "UPDATE fusee_lock SET expires = NOW + ?, holder = ? WHERE id = ? AND expires > ?"
    return bool(db.execute(sql, int(holder.lease * SECOND), json.dumps(holder), token, _ABANDONED))


def shorten_to_one_lease(db: Session, row: LockRow) -> None:
    """Corrects `expires` after a step back of the clock. No holder relies on more than this."""
    lease = int(row.holder.lease * SECOND)
    sql = "UPDATE fusee_lock SET expires = NOW + ? WHERE id = ? AND expires > NOW + ?"
    db.execute(sql, lease, row.token, lease)


def is_evicted(db: Session, token: int) -> bool | None:
    """Whether someone has asked to replace this holder, or None if its row is gone."""
    evicted = db.value("SELECT evicted FROM fusee_lock WHERE id = ?", token)
    return None if evicted is None else bool(evicted)


def evict(db: Session, token: int) -> None:
    db.execute("UPDATE fusee_lock SET evicted = 1 WHERE id = ?", token)


def abandon(db: Session, token: int) -> None:
    """Frees the lock but keeps the row, which tells the next holder of an abrupt end."""
    db.execute("UPDATE fusee_lock SET expires = ? WHERE id = ?", _ABANDONED, token)


def remove(db: Session, token: int) -> None:
    db.execute("DELETE FROM fusee_lock WHERE id = ?", token)
