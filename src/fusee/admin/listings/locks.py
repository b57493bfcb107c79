"""Lists the locks that are held: on this machine, and in a database."""

import os
from typing import Any

from fusee.locks.cluster.liveness import holder_is_dead, holder_of
from fusee.locks.common.holder import Holder
from fusee.locks.local.listing import held_locks
from fusee.store import cluster_locks
from fusee.store.database import Database


def local() -> list[dict[str, Any]]:
    return [_record(held.name, held, "machine", None) for held in held_locks()]


def cluster(database: Database) -> list[dict[str, Any]]:
    """Those of `app.lock` and `fusee lock --cluster`, in order of name."""
    if not database.dialect.is_server and not os.path.exists(database.address):
        return []
    rows = database.read(lambda db: cluster_locks.listed(db, database.app))
    return [
        _record(row.holder.name, holder_of(row), "cluster", row.token)
        for row in sorted(rows, key=lambda row: row.holder.name)
        if not holder_is_dead(database, row)
    ]


def _record(name: str, holder: Holder, scope: str, token: int | None) -> dict[str, Any]:
    return {
        "name": name,
        "pid": holder.pid,
        "host": holder.host,
        "since": holder.since.isoformat(),
        "command": holder.command,
        "scope": scope,
        "token": token,
    }
