"""What the nodes declare and can start, as they have told the database."""

import operator
from typing import NamedTuple

import msgspec

from fusee.model.nodes.coverage import Reach
from fusee.model.nodes.hosts import Host, of_machine, on_host
from fusee.store.db.dialects.base import Session
from fusee.store.hosts import known_hosts


class Names(NamedTuple):
    schedules: set[str]
    commands: set[str]  # those with no schedule, as are the functions
    functions: set[str]
    resources: frozenset[str] = frozenset()

    def all(self) -> set[str]:
        return self.schedules | self.commands | self.functions


class NodeInfo(msgspec.Struct):
    """What a node says of itself in its row."""

    host: str = ""
    labels: frozenset[str] = frozenset()
    queues: frozenset[str] | None = None
    runs_stored_commands: bool = False
    is_paused: bool = False  # It has seen that its host is in maintenance.
    no_worker: str | None = None  # It has no worker, and this is why none starts.


_decode_names = msgspec.json.Decoder(Names).decode


def info_of(info: str, machine: str) -> NodeInfo:
    found = msgspec.json.decode(info, type=NodeInfo)
    found.host = found.host or of_machine(machine)  # A node of 0.1 did not name one.
    return found


def declared(db: Session, app: str, after: int = -1) -> Names:
    """What the nodes declare between them; or only those whose release is later than `after`."""
    sql = "SELECT names FROM fusee_declared WHERE app = ? AND precedence > ?"
    merged = Names(set(), set(), set())
    for text in db.column(sql, app, after):
        merged = Names._make(map(operator.ior, merged, _decode_names(text)))
    return merged


def is_overridden(db: Session, owner: int) -> bool:
    """Whether a later release declares the very same names, so that this node's counts for none."""
    sql = (
        "SELECT 1 FROM fusee_declared own, fusee_declared later WHERE own.owner = ? AND "
        "later.app = own.app AND later.precedence > own.precedence AND later.names = own.names "
        "LIMIT 1"
    )
    return bool(db.query(sql, owner))


def reaches(db: Session, app: str) -> dict[int, Reach]:
    """By node, for those that have loaded their code. A dead one counts until it is reaped."""
    sql = "SELECT name FROM fusee_task WHERE app = ? AND origin = 'stored'"
    stored = set(db.column(sql, app))
    former_names = known_hosts.former_names(db, app)
    templates = template_names(db, app)
    found = {}
    for node, release, names, info, machine in db.query(
        "SELECT o.id, d.precedence, d.names, o.info, o.host FROM fusee_owner o "
        "JOIN fusee_declared d ON d.owner = o.id WHERE o.app = ?",
        app,
    ):
        settings, tasks = info_of(info, machine), _decode_names(names).all()
        if settings.runs_stored_commands:
            tasks |= stored
        tasks.update([on_host(name, settings.host) for name in templates & tasks])
        host = Host(settings.host, settings.labels, frozenset(former_names[settings.host]))
        found[node] = Reach(release, settings.queues, tasks, host)
    return found


def template_names(db: Session, app: str) -> set[str]:
    """The schedules with `each_host`, and those that had it and still have a copy."""
    sql = (
        "SELECT name FROM fusee_schedule WHERE app = ? AND placement < 0 UNION SELECT template "
        "FROM fusee_schedule WHERE app = ? AND placement > 0 AND template IS NOT NULL"
    )
    return set(db.column(sql, app, app))


def paused_since(db: Session, app: str) -> dict[str, int]:
    """The paused queues."""
    return dict(db.query("SELECT name, paused FROM fusee_queue WHERE app = ? AND paused > 0", app))


def apps(db: Session) -> list[str]:
    return db.column("SELECT app FROM fusee_app ORDER BY app")
