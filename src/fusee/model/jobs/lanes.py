"""Ready jobs are indexed by lane, so that a claim reads only those that its node can start."""

from enum import IntEnum, unique
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from fusee.model.calls import keys

ALERTS_QUEUE = "fusee-alerts"


@unique
class LaneKind(IntEnum):
    """What a job needs room in. The numbers are part of the database format."""

    NEW = 0  # A node has still to admit the job.
    FUNCTIONS = 1
    COMMANDS = 2
    SCHEDULES = 3  # A full pool does not hold up a schedule's runs.
    ALERTS = 4  # Nor does it hold up alerts, which any node runs whatever its queues.


class Lane(NamedTuple):
    """A queue has one main lane of each kind.

    A job that a node could not take is set aside in a lane that names its task, where it holds up
    nothing else. `refused_by` lists the releases of the code that its arguments did not fit.
    """

    kind: LaneKind
    queue: str = ""  # A lane of the NEW kind has none.
    task: str | None = None
    refused_by: tuple[int, ...] = ()

    @property
    def is_reserved(self) -> bool:
        """A schedule's runs and alerts get a process even when `--workers` others are busy."""
        return self.kind in (LaneKind.SCHEDULES, LaneKind.ALERTS)

    @property
    def key(self) -> int:
        """Stands for the lane in the index. A job's row has the facts too, so nobody decodes it."""
        return _key_of(self)

    @property
    def columns(self) -> dict[str, Any]:
        refused_by = None if self.task is None else msgspec.json.encode(self.refused_by).decode()
        return {"lane_key": self.key, "lane_kind": int(self.kind), "refused_by": refused_by}

    @classmethod
    def of_row(cls, kind: int, queue: str | None, task: str, refused_by: str | None) -> "Lane":
        """From a job's `LANE_FACTS`."""
        main = cls(LaneKind(kind), (queue or "") if kind else "")
        if refused_by is None:
            return main
        releases = msgspec.json.decode(refused_by, type=tuple[int, ...])
        return main._replace(task=task, refused_by=releases)


LANE_FACTS = "lane_kind, queue, task, refused_by"
UNADMITTED = Lane(LaneKind.NEW)


@lru_cache(maxsize=4096)
def _key_of(lane: Lane) -> int:
    return 0 if lane == UNADMITTED else keys.number_for(lane)
