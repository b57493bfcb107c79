"""The hosts that have had a node, and on which of them each node ran."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from fusee.errors import NotFound, suggest
from fusee.model.jobs.lanes import placement_key
from fusee.model.nodes.hosts import Host, check_host
from fusee.store.db.dialects.base import Session

_PRUNED_AT_ONCE = 1000


class KnownHost(NamedTuple):
    name: str
    labels: list[str]
    former_names: list[str]
    seen: int

    @property
    def host(self) -> Host:
        return Host(self.name, frozenset(self.labels), frozenset(self.former_names))


def listed(db: Session, app: str) -> dict[str, KnownHost]:
    former = former_names(db, app)
    rows = db.query(
        "SELECT name, labels, seen FROM fusee_host WHERE app = ? AND successor IS NULL "
        "ORDER BY name",
        app,
    )
    return {
        name: KnownHost(name, msgspec.json.decode(labels or "[]"), former[name], seen)
        for name, labels, seen in rows
    }


def named(db: Session, app: str, name: str) -> KnownHost:
    known, name = listed(db, app), check_host(name, "The host")
    if name not in known:
        hint = suggest(name, list(known)) or " `fusee hosts` lists them."
        raise NotFound(f"No node has run on a host {name!r} with {db.dialect.shown}.{hint}")
    return known[name]


def former_names(db: Session, app: str) -> defaultdict[str, list[str]]:
    """By host, the names of those that were renamed to it."""
    sql = "SELECT name, successor FROM fusee_host WHERE app = ? AND successor IS NOT NULL"
    found = defaultdict(list)
    for name, successor in db.query(f"{sql} ORDER BY name", app):
        found[successor].append(name)
    return found


def note_arrival(
    db: Session, app: str, now: int, *, node: int, host: str, labels: Sequence[str] | None
) -> None:
    """A node has joined. Without `labels`, the host keeps those that it has."""
    db.upsert("fusee_node_host", ["node", "app", "host"], [(node, app, host)])
    encoded = None if labels is None else msgspec.json.encode(sorted(labels)).decode()
    # A machine that comes up under a name that was given up takes that name back.
    columns, row = ["app", "name", "labels", "seen"], (app, host, encoded, now)
    db.upsert("fusee_host", columns, [row], merge={"successor": "NULL"})


def note_departure(db: Session, app: str, node: int, last_seen: int) -> None:
    db.execute("UPDATE fusee_node_host SET departed = ? WHERE node = ?", last_seen, node)
    host = db.value("SELECT host FROM fusee_node_host WHERE node = ?", node)
    sql = "UPDATE fusee_host SET seen = ? WHERE app = ? AND name = ? AND seen < ?"
    db.execute(sql, last_seen, app, host or "", last_seen)


def rename(db: Session, app: str, now: int, old: str, new: str) -> None:
    """From now on `new` also answers to `old`, and to the names that `old` answered to."""
    labels = db.value("SELECT labels FROM fusee_host WHERE app = ? AND name = ?", app, old)
    columns = ["app", "name", "labels", "seen"]
    kept = {"labels": "fusee_host.labels", "seen": "fusee_host.seen", "successor": "NULL"}
    db.upsert("fusee_host", columns, [(app, new, labels, now)], merge=kept)
    db.execute("UPDATE fusee_host SET successor = ? WHERE app = ? AND successor = ?", new, app, old)
    db.upsert("fusee_host", ["app", "name", "seen", "successor"], [(app, old, now, new)])


def forget(db: Session, app: str, name: str) -> None:
    sql = "DELETE FROM fusee_host WHERE app = ? AND (name = ? OR successor = ?)"
    db.execute(sql, app, name, name)


def host_of(node: str) -> str:
    """SQL for the host of the node whose id that SQL gives."""
    return f"(SELECT n.host FROM fusee_node_host n WHERE n.node = {node})"


def prune(db: Session, app: str, now: int, before: int) -> bool:
    """Forgets the nodes that no kept job can name. Says whether there may be more."""
    host_by_node = dict(
        db.query(
            "SELECT node, host FROM fusee_node_host INDEXED BY fusee_node_host_departed "
            f"WHERE app = ? AND departed < ? ORDER BY departed LIMIT {_PRUNED_AT_ONCE}",
            app,
            before,
        )
    )
    if not host_by_node:
        return False
    # A schedule's last run is kept however old it is.
    sql = "SELECT h.owner FROM fusee_schedule s JOIN fusee_history h ON h.id = s.last_job"
    spared = host_by_node.keys() & set(db.column(f"{sql} WHERE s.app = ?", app))
    db.execute("UPDATE fusee_node_host SET departed = ? WHERE node IN ?", now, list(spared))
    db.execute("DELETE FROM fusee_node_host WHERE node IN ?", list(host_by_node.keys() - spared))
    _forget_unused(db, app, set(host_by_node.values()))
    return len(host_by_node) == _PRUNED_AT_ONCE


def _forget_unused(db: Session, app: str, names: set[str]) -> None:
    """Containers come and go under ever new names. A host that has schedules waits for a person."""
    sql = "SELECT DISTINCT host FROM fusee_node_host WHERE app = ? AND host IN ?"
    unused = names.difference(db.column(sql, app, list(names)))
    sql = "SELECT DISTINCT placement FROM fusee_schedule WHERE app = ? AND placement > 0"
    placed = set(db.column(sql, app))
    gone = [name for name in unused if placement_key((name,)) not in placed]
    sql = "DELETE FROM fusee_host WHERE app = ? AND successor IS NULL AND name IN ?"
    db.execute(sql, app, gone)
