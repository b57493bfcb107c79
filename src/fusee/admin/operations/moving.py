"""Moves from one machine to several: copies a SQLite store to PostgreSQL or MySQL."""

import contextlib
import os

from fusee.errors import FuseeError, UsageError
from fusee.locks.cluster.liveness import holder_is_dead, holder_of
from fusee.locks.common.holder import title
from fusee.node.cluster.membership import is_gone
from fusee.store import cluster_locks, nodes
from fusee.store.database import Database
from fusee.store.db import copying, moved
from fusee.store.db.dialects.base import Session
from fusee.system.processes.presence import Presence

_PATIENCE = 300.0  # The one commit may be of gigabytes.


def copy_store(source: Database, address: str) -> dict[str, int]:
    """All apps, or nothing. Returns the rows copied by table. The source is then closed."""
    with contextlib.closing(Database(address, patience=_PATIENCE)) as target:
        if source.dialect.is_server or not target.dialect.is_server:
            raise UsageError(
                f"A copy goes from a SQLite file to a server, not from {source.shown} to "
                f"{target.shown}. Write: fusee --db FILE migrate --to URL"
            )

        def copy(held: Session) -> dict[str, int]:
            copying.check_format(held)
            _check_idle(source, held)
            target.read(copying.check_empty)
            moved.close(held, target.shown)  # A failed copy rolls this back.
            target.read(lambda db: copying.reserve_ids(held, db))
            return target.transact(lambda db: copying.copy(held, db))

        return source.transact(copy)  # Its write lock keeps nodes and producers out meanwhile.


def reopen(source: Database) -> bool:
    """Says whether a copy had closed the file."""
    if source.dialect.is_server:
        raise UsageError(
            f"{source.shown} is on a server, and only a SQLite file is closed by a copy. "
            "Write: fusee --db FILE migrate --reopen"
        )
    # Our usual connections refuse the file.
    db = source.dialect.connect(create=False, patience=source.patience, lease=0)
    with contextlib.closing(db):
        db.begin(durable=True)
        was_closed = moved.reopen(db)
        db.commit()
    return was_closed


def _check_idle(source: Database, db: Session) -> None:
    for app in db.column("SELECT app FROM fusee_owner UNION SELECT app FROM fusee_lock"):
        for owner in nodes.listed(db, app):
            # What a dead node has left running could not be found from the new database.
            left = Presence(source.dialect.run_folder(), os.path.basename(owner.presence))
            if not (is_gone(source, owner) and left.end_processes(5)):
                raise FuseeError(
                    f"{source.shown} is in use by {owner}, whose jobs would run twice. Stop it, "
                    "and whatever enqueues, then copy again."
                )
        for row in cluster_locks.listed(db, app):
            if not holder_is_dead(source, row):
                raise FuseeError(
                    f"In {source.shown}, {title(row.holder.name)} is held by {holder_of(row)}. "
                    "Copy again once that has ended."
                )
