"""The nodes that are not known to be dead, and what they can start between them."""

from collections.abc import Callable
from typing import NamedTuple

from fusee.model.nodes.coverage import Coverage
from fusee.store import fleet, nodes
from fusee.store.db import liveness
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.dialect import Dialect
from fusee.store.hosts import maintenance
from fusee.store.nodes import Owner


class LiveNodes(NamedTuple):
    now: int
    nodes: list[Owner]
    coverage: Coverage
    last_turn: int  # of any node that still has a row, dead or alive; 0 if none has

    @property
    def working(self) -> list[Owner]:
        return [node for node in self.nodes if not is_stuck(node, self.now)]

    def knows(self, task: str) -> bool:
        return any(task in node.tasks for node in self.coverage.nodes)


def last_turn(node: Owner) -> int:
    """A node whose turns fail goes on renewing its lease, so a renewal alone proves no turn."""
    return node.stuck_since or node.renewed


def is_stuck(node: Owner, now: int) -> bool:
    lease = node.expires - node.renewed
    return last_turn(node) + lease < now


def has_lost_lease(db: Session, node: Owner, now: int) -> bool:
    """On SQLite a node keeps its jobs for as long as its process lives."""
    return db.dialect.is_server and node.expires <= now


def read(db: Session, app: str, is_dead: Callable[[Owner], bool]) -> LiveNodes:
    """A dead node keeps its row until it is reaped. `is_dead` tells what this machine knows."""
    now = db.now()
    listed = nodes.listed(db, app)
    alive = [node for node in listed if not is_dead(node)]
    reaches = fleet.reaches(db, app)
    able = [node for node in alive if node.id in reaches and not has_lost_lease(db, node, now)]
    coverage = Coverage(
        [reaches[node.id] for node in able],
        fleet.paused_since(db, app),
        maintenance.read(db, app, now),
    )
    return LiveNodes(now, alive, coverage, max(map(last_turn, listed), default=0))


def able_to_run(db: Session, app: str) -> set[int]:
    """The ids of the nodes whose jobs may be believed to be running."""
    now = db.now()
    return {
        node.id
        for node in nodes.listed(db, app)
        if not has_lost_lease(db, node, now) and not is_gone(db.dialect, node)
    }


def is_gone(dialect: Dialect, node: Owner) -> bool:
    """Whether this machine can tell that the node is dead."""
    return liveness.is_gone(
        dialect, presence=node.presence, host=node.host, pid=node.pid, info=node.info
    )


def cut_off(job: int) -> str:
    return f"job {job} was cut off: its node has died or is out of reach"


def last_departure(db: Session, app: str) -> int:
    """No node has left after this time. Other changes to the app move it on as well."""
    return int(db.value("SELECT clock FROM fusee_app WHERE app = ?", app) or 0)
