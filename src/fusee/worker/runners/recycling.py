"""Replaces a worker after `max_jobs` jobs, or once it holds more than `max_memory`."""

from fusee.model.nodes.messages import Leaving, WorkerLimits
from fusee.system.processes import identity
from fusee.worker.link import Link


class Recycling:
    """Decides when a worker has done enough, and tells its node once."""

    def __init__(self, link: Link, limits: WorkerLimits) -> None:
        self._link = link
        self._limits = limits
        self.jobs_left = limits.jobs or float("inf")
        self.leaving = False

    def check(self) -> None:
        if self.jobs_left == 0:
            self.leave(f"it has run {self._limits.jobs:,} jobs")
        elif self._limits.memory and (used := identity.resident_memory()) > self._limits.memory:
            self.leave(f"it holds {used >> 20:,} MB of memory")

    def leave(self, reason: str) -> None:
        if not self.leaving:
            self.leaving = True
            self._link.report(Leaving(reason))
