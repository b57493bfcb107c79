"""A resource is a limit or a rate that several tasks share. This decides who gets its room.

Waiting jobs are served by priority and then by age, and each takes all of its resources or none.
So no job holds one resource while it waits for another, and none can deadlock.

A job that needs several could still wait for ever, if later jobs kept taking each as it came free.
So once only such jobs are in its way, room is kept for it in all of them. While it waits for jobs
that are ahead of it, nothing is kept, and others use what it cannot.
"""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fusee.model.jobs.gates import room_under

Rank = tuple[int, int]  # This is minus a job's priority, and its id. The lowest goes first.


class Resource(NamedTuple):
    name: str
    limit: int | None = None
    rate: str | None = None
    is_unknown: bool = False  # Nobody has declared it, so its jobs wait until somebody does.
    # For the group of a schedule that allows overlap, this names the schedule. Its runs need no
    # room while nothing else holds the group, or waits for it ahead of them.
    shared_by: str | None = None

    @classmethod
    def unknown(cls, name: str) -> "Resource":
        return cls(name, limit=0, is_unknown=True)


@dataclass(slots=True)
class Usage:
    running: int = 0
    recent_starts: int = 0
    # The ranks of the running jobs. They matter only where some job needs several resources.
    holders: list[Rank] = field(default_factory=list)
    # The tasks of the running jobs, or None for a place that is not a schedule's. They matter only
    # where the resource is shared.
    tasks: frozenset[str | None] = frozenset()

    def room(self, resource: Resource) -> int:
        is_its_own = resource.shared_by and self.tasks <= {resource.shared_by}
        limit = None if is_its_own else resource.limit
        return room_under(limit, resource.rate, self.running, self.recent_starts)


class Line(NamedTuple):
    """Jobs that wait for the same resources, and are served in this order."""

    resources: tuple[Resource, ...]
    waiters: Sequence[Rank]


def allot(lines: Sequence[Line], usage: Mapping[str, Usage]) -> list[int]:
    """How many jobs from the front of each line may start."""
    taken = _Taken(usage)
    served = [0] * len(lines)
    fronts = [(line.waiters[0], index) for index, line in enumerate(lines) if line.waiters]
    heapq.heapify(fronts)
    while fronts:
        rank, index = heapq.heappop(fronts)
        resources, waiters = lines[index]
        room = min(map(taken.room, resources))
        if room <= 0:
            taken.pass_by(resources, rank)
            continue
        count = 1 if fronts else min(room, len(waiters) - served[index])
        taken.add(resources, places=count, starts=count)
        served[index] += count
        if served[index] < len(waiters):
            heapq.heappush(fronts, (waiters[served[index]], index))
    return served


class _Taken:
    """The usage, with what has been given out or kept so far."""

    def __init__(self, usage: Mapping[str, Usage]) -> None:
        self._before = usage
        self._now = {name: replace(one) for name, one in usage.items()}
        self._awaited: set[str] = set()  # An earlier job is still waiting for these.

    def room(self, resource: Resource) -> int:
        if resource.shared_by and resource.name in self._awaited:
            resource = resource._replace(shared_by=None)
        return self._now[resource.name].room(resource)

    def add(self, resources: Sequence[Resource], *, places: int, starts: int) -> None:
        for resource in resources:
            self._now[resource.name].running += places
            self._now[resource.name].recent_starts += starts
            if places:
                self._now[resource.name].tasks |= {resource.shared_by}

    def pass_by(self, resources: Sequence[Resource], rank: Rank) -> None:
        """The job cannot start now."""
        full = [resource for resource in resources if self.room(resource) <= 0]
        if len(resources) > 1 and not any(self._is_taken_ahead(one, rank) for one in full):
            # A rate may have no room for hours, and a place should not stand empty meanwhile.
            waits_for_rate = any(self.room(one._replace(limit=None)) <= 0 for one in full)
            self.add(resources, places=0 if waits_for_rate else 1, starts=1)
        self._awaited.update(resource.name for resource in full)

    def _is_taken_ahead(self, resource: Resource, rank: Rank) -> bool:
        if resource.name in self._awaited:
            return True
        overtakers = sum(holder > rank for holder in self._before[resource.name].holders)
        ahead = self._now[resource.name].running - overtakers
        return resource.limit is not None and ahead >= resource.limit
