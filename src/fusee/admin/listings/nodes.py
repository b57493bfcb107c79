"""The nodes of an app, and which of them are alive."""

import json

from fusee.admin.listings.records import Record, iso
from fusee.node.cluster.membership import is_gone
from fusee.store import nodes
from fusee.store.database import Database
from fusee.store.queries import queue_queries


def listed(database: Database) -> list[Record]:
    """A dead node is listed until a live one has taken back its jobs."""
    app = database.app
    now, found, running = database.read(
        lambda db: (db.now(), nodes.listed(db, app), queue_queries.running_by_node(db, app))
    )
    records = []
    for owner in found:
        info = json.loads(owner.info)
        lapsed = database.dialect.is_server and owner.expires <= now
        records.append(
            {
                "id": owner.id,
                "host": owner.host,
                "pid": owner.pid,
                "alive": not (lapsed or is_gone(database, owner)),
                "started": iso(owner.started),
                "seen": iso(owner.renewed),
                "running": running.get(owner.id, 0),
                "workers": info.get("workers"),
                "queues": info.get("queues"),
                "allow_stored_commands": info.get("allow_stored_commands", False),
            }
        )
    return records


def alive(database: Database) -> list[Record]:
    return [node for node in listed(database) if node["alive"]]


def distrust(database: Database) -> str | None:
    """Why no node would run a command that lives in the database, if none would."""
    if database.dialect.is_private() or any(n["allow_stored_commands"] for n in alive(database)):
        return None
    if database.dialect.is_server:
        return "anyone who can write to a database server could store a command there"
    return "other users can write this database or its folder, and could store any command there"
