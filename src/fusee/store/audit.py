"""The record of who changed what, written in the transactions that make the changes."""

import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

from fusee.model import limits
from fusee.model.actors import Actor
from fusee.model.text.cleaning import storable
from fusee.store.db.dialects.base import Session
from fusee.system.processes import accounts

_PRUNED_AT_ONCE = 1000


class Action(NamedTuple):
    subject: str  # a task or a schedule; "" for the app as a whole
    kind: str
    job: int | None
    detail: str


class Entry(NamedTuple):
    id: int
    made: int
    who: str
    interface: str
    subject: str
    kind: str
    job: int | None
    detail: str


def _own_user() -> str:
    user = accounts.own_name() or os.environ.get("USERNAME") or "an unnamed user"
    if sudoer := os.environ.get("SUDO_USER"):
        user = f"{sudoer} as {user}"
    return f"{user} on {socket.gethostname()}"


def save(db: Session, app: str, now: int, actor: Actor, actions: Sequence[Action]) -> None:
    who = storable(actor.who or _own_user(), limits.NOTE)
    shared = {"app": app, "made": now, "who": who, "interface": actor.interface.value}
    db.insert("fusee_audit", Action._fields, actions, shared=shared)


def latest(
    db: Session, app: str, subject: str | None, before: int | None, limit: int, since: int = 0
) -> list[Entry]:
    """Newest first, from just before the entry with the id `before`."""
    source, values = "NOT INDEXED WHERE app = ?", [app]
    if subject is not None:
        source = "INDEXED BY fusee_audit_subject WHERE app = ? AND subject = ?"
        values.append(storable(subject, 1000))
    sql = (
        f"SELECT {', '.join(Entry._fields)} FROM fusee_audit {source} AND id < ? "
        "AND made >= ? ORDER BY id DESC LIMIT ?"
    )
    return [Entry(*row) for row in db.query(sql, *values, before or 1 << 62, since, limit)]


def prune(db: Session, app: str, before: int) -> bool:
    """Says whether there may be more to delete."""
    sql = "SELECT id FROM fusee_audit INDEXED BY fusee_audit_made WHERE app = ? AND made < ?"
    if ids := db.column(f"{sql} ORDER BY made LIMIT {_PRUNED_AT_ONCE}", app, before):
        db.delete("fusee_audit", "id", ids)
    return len(ids) == _PRUNED_AT_ONCE
