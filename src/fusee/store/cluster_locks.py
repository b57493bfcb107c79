"""The rows of locks across machines. A row's id is its holder's token."""

import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

from fusee.store.db.dialects.base import Session
from fusee.timing.moments import SECOND

_NEVER = 1 << 62
_COLUMNS = "id, since, expires, evicted, holder"


class Signature(NamedTuple):
    """What a holder says of itself."""

    name: str
    witness: str  # the file that it keeps locked on its own machine
    host: str
    pid: int
    started: float
    space: str
    command: str


class LockRow(NamedTuple):
    token: int
    since: int
    lapsed: bool
    evicted: bool
    holder: Signature


def key_of(name: str) -> str:
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()


def _select(db: Session, where: str, *values: object) -> list[LockRow]:
    rows = db.query(f"SELECT NOW, {_COLUMNS} FROM fusee_lock WHERE {where}", *values)
    return [
        LockRow(token, since, expires <= now, bool(evicted), Signature(*json.loads(holder)))
        for now, token, since, expires, evicted, holder in rows
    ]


def find(db: Session, app: str, key: str) -> LockRow | None:
    return next(iter(_select(db, "app = ? AND name_key = ?", app, key)), None)


def listed(db: Session, app: str) -> list[LockRow]:
    """Those whose lease runs. Only a holder's own machine can tell that it is dead sooner."""
    return [row for row in _select(db, "app = ?", app) if not row.lapsed]


def take(
    db: Session,
    app: str,
    key: str,
    holder: Signature,
    lease: float | None,
    is_free: Callable[[LockRow], bool],
) -> tuple[int | None, LockRow | None]:
    """The new token unless the lock is held, and the other holder's row if there was one."""
    now = db.now()
    row = (app, key, now, now + int(lease * SECOND) if lease else _NEVER, json.dumps(holder))
    columns = ["app", "name_key", "since", "expires", "holder"]
    found: list[LockRow] = []
    while not found:  # again if the holder left between the two statements
        db.insert("fusee_lock", columns, [row], ignore=True)
        found = _select(db, "app = ? AND name_key = ? FOR UPDATE", app, key)
    ours = found[0].holder.witness == holder.witness
    if not ours and not is_free(found[0]):
        return None, found[0]
    # The first insert drew its id before it had the name, and so perhaps before the last holder.
    remove(db, found[0].token)
    return db.insert("fusee_lock", columns, [row], ids=True)[0], None if ours else found[0]


def renew(db: Session, token: int, lease: float) -> bool:
    """False once the lock has another holder."""
    sql = "UPDATE fusee_lock SET expires = NOW + ? WHERE id = ? AND expires > 0"
    return bool(db.execute(sql, int(lease * SECOND), token))


def is_evicted(db: Session, token: int) -> bool | None:
    """Whether someone has asked to replace this holder. None if it holds the lock no more."""
    evicted = db.value("SELECT evicted FROM fusee_lock WHERE id = ?", token)
    return None if evicted is None else bool(evicted)


def evict(db: Session, token: int) -> None:
    db.execute("UPDATE fusee_lock SET evicted = 1 WHERE id = ?", token)


def abandon(db: Session, token: int) -> None:
    """Frees the lock, and leaves the row to tell the next holder of an abrupt end."""
    db.execute("UPDATE fusee_lock SET expires = 0 WHERE id = ?", token)


def remove(db: Session, token: int) -> None:
    db.execute("DELETE FROM fusee_lock WHERE id = ?", token)
