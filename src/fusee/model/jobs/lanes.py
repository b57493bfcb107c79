"""Ready jobs are indexed by lane, so that a claim reads only those that its node can start."""

from collections.abc import Iterable
from enum import IntEnum, unique
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from fusee.model.calls import keys
from fusee.model.nodes.hosts import Placement, sole_name

ALERTS_QUEUE = "fusee-alerts"


@unique
class LaneKind(IntEnum):
    """What a job needs room in. The numbers are part of the database format."""

    NEW = 0  # A node has still to admit the job.
    FUNCTIONS = 1
    COMMANDS = 2
    SCHEDULES = 3  # A full pool does not hold up a schedule's runs.
    ALERTS = 4  # Nor does it hold up alerts, which any node runs whatever its queues.
    PIPELINES = 5  # They need no process.


class Lane(NamedTuple):
    """A queue has one main lane of each kind, and one more for each value of `hosts`.

    A job that a node could not take is set aside in a lane that names its task, where it holds up
    nothing else. `refused_by` lists the releases of the code that its arguments did not fit.
    """

    kind: LaneKind
    queue: str = ""  # A lane of the NEW kind has none.
    task: str | None = None
    refused_by: tuple[int, ...] = ()
    hosts: Placement = ()

    @property
    def is_reserved(self) -> bool:
        """A schedule's runs and alerts get a process even when `--workers` others are busy."""
        return self.kind in (LaneKind.SCHEDULES, LaneKind.ALERTS)

    @property
    def has_queue(self) -> bool:
        """Any node takes the other lanes, whatever its queues, and no pause holds them."""
        return self.kind not in (LaneKind.NEW, LaneKind.ALERTS)

    @property
    def key(self) -> int:
        """Stands for the lane in the index. A job's row has the facts too, so nobody decodes it."""
        return _key_of(self)

    @property
    def columns(self) -> dict[str, Any]:
        refused_by = None if self.task is None else msgspec.json.encode(self.refused_by).decode()
        columns = {"lane_key": self.key, "lane_kind": int(self.kind), "refused_by": refused_by}
        return columns | {"hosts": encode_placement(self.hosts)}

    @classmethod
    def of_row(
        cls, kind: int, queue: str | None, task: str, refused_by: str | None, hosts: str | None
    ) -> "Lane":
        """From a job's `LANE_FACTS`."""
        main = UNADMITTED
        if kind != LaneKind.NEW:
            main = cls(LaneKind(kind), queue or "", hosts=decode_placement(hosts))
        if refused_by is None:
            return main
        releases = msgspec.json.decode(refused_by, type=tuple[int, ...])
        return main._replace(task=task, refused_by=releases)


class Position(NamedTuple):
    """Where a job stands in its lane."""

    place: int
    id: int


# Spares a claim the search for a lane's front: its jobs' ids in order, or where they begin.
KnownFront = list[int] | Position

LANE_FACTS = "lane_kind, queue, task, refused_by, hosts"
LaneFacts = tuple[int, str | None, str, str | None, str | None]
UNADMITTED = Lane(LaneKind.NEW)

# The lanes of one host or label have neighbouring keys below zero, and the other lanes of one queue
# have them above zero, so that a node finds its own without passing those of all the others. Two
# names that share a range only see each other's lanes.
_RANGES, _KEYS_IN_RANGE = 1 << 22, 1 << 40
KEYS_OF_NAMES = range(-_RANGES * _KEYS_IN_RANGE, 0)
KEYS_WITHOUT_QUEUE = range(_KEYS_IN_RANGE)
KEYS_OF_QUEUES = range(_KEYS_IN_RANGE, (1 + _RANGES) * _KEYS_IN_RANGE)


def keys_to_serve(names: Iterable[str] | None, queues: Iterable[str] | None) -> list[range]:
    """Where the lanes lie that a node with these names and queues may take. None stands for all."""
    of_names = [KEYS_OF_NAMES] if names is None else [_part(KEYS_OF_NAMES, one) for one in names]
    of_queues = [KEYS_OF_QUEUES] if queues is None else [_part(KEYS_OF_QUEUES, q) for q in queues]
    return sorted({*of_names, KEYS_WITHOUT_QUEUE, *of_queues}, key=lambda part: part.start)


@lru_cache(maxsize=4096)
def _part(whole: range, name: str) -> range:
    first = whole.start + keys.number_for(name) % _RANGES * _KEYS_IN_RANGE
    return range(first, first + _KEYS_IN_RANGE)


@lru_cache(maxsize=4096)
def _key_of(lane: Lane) -> int:
    if lane == UNADMITTED:
        return 0
    if name := sole_name(lane.hosts):
        part = _part(KEYS_OF_NAMES, name)
    elif lane.has_queue:
        part = _part(KEYS_OF_QUEUES, lane.queue)
    else:
        part = KEYS_WITHOUT_QUEUE
    return part[keys.number_for(lane) % _KEYS_IN_RANGE]


def encode_placement(placement: Placement) -> str | None:
    """For the column `hosts`."""
    return msgspec.json.encode(placement).decode() if placement else None


def decode_placement(column: str | None) -> Placement:
    return msgspec.json.decode(column, type=Placement) if column else ()


def placement_key(placement: Placement) -> int:
    """Stands for it in the index of schedules."""
    return keys.number_for(placement) if placement else 0
