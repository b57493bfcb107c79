"""Which jobs the live nodes can start, and what stands in the way of the others.

Nodes, `why`, `health` and the alerts all ask here, so they cannot disagree.
"""

from collections.abc import Collection, Container, Sequence
from enum import Enum
from typing import NamedTuple

from fusee.model.jobs.lanes import Lane
from fusee.model.nodes.hosts import Host
from fusee.model.nodes.maintenance import NO_MAINTENANCE, Maintenance, Period


class Obstacle(Enum):
    PAUSED = "paused"
    MAINTENANCE = "maintenance"
    NO_NODE = "no node"
    NO_HOST = "no host"
    UNSERVED_QUEUE = "unserved queue"
    UNKNOWN_TASK = "unknown task"
    UNFIT_ARGUMENTS = "unfit arguments"


class Reach(NamedTuple):
    """What one node can start."""

    release: int  # This numbers the node's load of the app's code.
    queues: Collection[str] | None  # None stands for all queues.
    tasks: Container[str]
    host: Host

    def serves(self, lane: Lane) -> bool:
        has_queue = self.queues is None or not lane.has_queue or lane.queue in self.queues
        return has_queue and self.host.matches(lane.hosts)

    def takes(self, lane: Lane) -> bool:
        knows = lane.task is None or lane.task in self.tasks
        return self.serves(lane) and knows and self.release not in lane.refused_by


class Coverage(NamedTuple):
    nodes: Sequence[Reach]
    paused: Container[str]
    maintenance: Maintenance = NO_MAINTENANCE

    def obstacles(self, lane: Lane) -> list[Obstacle]:
        """Why no node would start the jobs of a lane. To ask about one task, give the lane that."""
        found = [Obstacle.PAUSED] if lane.has_queue and lane.queue in self.paused else []
        if self.maintenance.is_on(self.maintenance_of(lane)):
            found.append(Obstacle.MAINTENANCE)
        serving = [node for node in self.nodes if node.serves(lane)]
        if not self.nodes:
            found.append(Obstacle.NO_NODE)
        elif not serving:
            has_host = any(node.host.matches(lane.hosts) for node in self.nodes)
            found.append(Obstacle.UNSERVED_QUEUE if has_host else Obstacle.NO_HOST)
        elif lane.task is not None and not any(lane.task in node.tasks for node in serving):
            found.append(Obstacle.UNKNOWN_TASK)
        elif not any(node.takes(lane) for node in serving):
            found.append(Obstacle.UNFIT_ARGUMENTS)
        return found

    def maintenance_of(self, lane: Lane) -> Period | None:
        """The last period in which maintenance held the lane's jobs back. It may be over."""
        if not self.maintenance.periods or not lane.has_queue:
            return None
        serving = [node for node in self.nodes if node.serves(lane)]
        # If none has the task, one host's maintenance must not be given as the cause.
        able = [node.host for node in [one for one in serving if one.takes(lane)] or serving]
        return self.maintenance.holding(lane.hosts, able)

    def covers(self, lane: Lane) -> bool:
        return not self.obstacles(lane)
