"""The nodes of an app, and which of them are alive."""

import json
from functools import partial

from fusee.admin.listings.records import Record, iso
from fusee.node.cluster.membership import is_gone
from fusee.store import nodes
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import live_nodes, queue_queries
from fusee.store.queries.live_nodes import LiveNodes


def read_live(db: Session, database: Database) -> LiveNodes:
    return live_nodes.read(db, database.app, partial(is_gone, database))


def listed(database: Database) -> list[Record]:
    """A dead node is listed until a live one has taken back its jobs."""
    return database.read(lambda db: _records(db, database))


def _records(db: Session, database: Database) -> list[Record]:
    now = db.now()
    running = queue_queries.running_by_node(db, database.app)
    records = []
    for owner in nodes.listed(db, database.app):
        info = json.loads(owner.info)
        is_dead = live_nodes.has_lost_lease(db, owner, now) or is_gone(database, owner)
        records.append(
            {
                "id": owner.id,
                "host": owner.settings.host,
                "labels": sorted(owner.settings.labels),
                "pid": owner.pid,
                "alive": not is_dead,
                "retiring": info.get("retiring", False),
                "no_worker": owner.settings.no_worker,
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


def why_untrusted(database: Database) -> str | None:
    """Why no node would run a command that lives in the database, if none would."""
    if database.dialect.is_private():
        return None
    if any(node["allow_stored_commands"] for node in alive(database)):
        return None
    if database.dialect.is_server:
        return "anyone who can write to a database server could store a command there"
    return "other users can write this database or its folder, and could store any command there"
