"""Lists the locks that are held: on this machine, and in a database."""

import os
from typing import Any

from fusee.locks.cluster.contest import holder_of, is_free
from fusee.locks.local import Holder, held_locks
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
        if not is_free(database, row)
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
