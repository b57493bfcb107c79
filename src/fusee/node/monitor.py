"""What a node needs of whoever watches its work and sends alerts about it."""

from collections.abc import Callable
from typing import Protocol

from fusee.model.declarations.tasks import Declarations, TaskSpec
from fusee.node.cluster.membership import Membership
from fusee.store.db.dialects.base import Session


class Monitor(Protocol):
    def learn(self, db: Session, declared: Declarations, trusted: bool) -> list[TaskSpec]:
        """Called when declarations change. Returns the tasks that it needs the node to run."""

    def check(self) -> bool:
        """Called between turns. Says whether it may have added a job."""


MakeMonitor = Callable[[Membership], Monitor]
