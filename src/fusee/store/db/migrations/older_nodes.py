"""Refuses a step that would end running nodes."""

from fusee.errors import DatabaseError
from fusee.store.db import liveness
from fusee.store.db.dialects.base import Session

_NAMED = 10  # nodes in one message


class StillRunning(DatabaseError):
    """Nodes of an older release are using the database."""


def refuse_if_alive(db: Session) -> None:
    """Looks at the nodes of every app. It reads only columns that every format has."""
    is_server, now = db.dialect.is_server, db.now()
    rows = db.query("SELECT id, presence, host, pid, info, expires FROM fusee_owner ORDER BY id")
    alive = [
        f"node {node} (PID {pid} on {host})"
        for node, presence, host, pid, info, expires in rows
        if not (is_server and expires <= now)  # on SQLite a lease that ran out proves nothing
        and not liveness.is_gone(db.dialect, presence=presence, host=host, pid=pid, info=info)
    ]
    if not alive:
        return
    names = ", ".join(alive[:_NAMED])
    if len(alive) > _NAMED:
        names += f" and {len(alive) - _NAMED} more"
    message = (
        f"{db.dialect.shown} needs an upgrade that would end the nodes of an older Fusee which "
        f"still use it: {names}. Stop them, then try again or run `fusee migrate`."
    )
    if is_server:
        message += " A node that was killed on another machine counts until its lease has run out."
    raise StillRunning(message)
