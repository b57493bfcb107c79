"""Keeps `result()` inside a job from deadlocking the pool.

The job keeps its worker while it waits, and all others may be taken by jobs that do the same. So it
lends its place: it names the ready job that it is held up by, and its node starts that one even
though the pool is full. The place is for that job alone, or a thousand parents would each get one.
"""

import threading
import time

from fusee.api.machinery.app_core import AppCore
from fusee.model import states
from fusee.model.declarations.tasks import CONCURRENT
from fusee.model.nodes.messages import HeldUp
from fusee.store.queries.holdups import Holdup, Trail
from fusee.worker.context import RunningJob, running

_PATIENCE = 0.02  # seconds in which a free worker would have taken the job
# A plain function needs a process, and a worker is only one, however many jobs wait in it. So
# this holds one loan at most.
_lenders: list["Loan"] = []
_guard = threading.Lock()


class Loan:
    def __init__(self, app: AppCore, job: RunningJob) -> None:
        self._app = app
        self.job = job
        self._trail = Trail(app.name)
        self._began = time.monotonic()
        self._is_closed = False

    @property
    def is_in_drain(self) -> bool:
        return self.job._link.is_in_drain

    def offer(self, awaited: int) -> None:
        """Call it each time that the awaited job is found unfinished."""
        if not self.is_in_drain and time.monotonic() - self._began < _PATIENCE:
            return
        holdup = self._app.store.read(lambda db: self._trail.end(db, awaited))
        if holdup is None:
            self._take_back()
        is_ready = holdup is not None and holdup.state == states.READY
        if holdup and is_ready and self._has_place_for(holdup):
            self._report(HeldUp(self.job.id, holdup.id, holdup.lane_key))
        elif self.is_in_drain:  # Nothing else would admit or release the job.
            self._report(HeldUp(self.job.id, 0, 0))

    def _has_place_for(self, holdup: Holdup) -> bool:
        handler = self._app.registry.handlers.get(holdup.task)
        if self.is_in_drain or (handler and handler.spec.kind in CONCURRENT):
            return True
        with _guard:
            if not (_lenders or self._is_closed):
                _lenders.append(self)
            return _lenders == [self]

    def _report(self, held_up: HeldUp) -> None:
        self.job._link.report(held_up)
        self.job._link.ring()

    def _take_back(self) -> None:
        with _guard:
            if _lenders == [self]:
                _lenders.clear()

    def close(self) -> None:
        """After a cancel, a thread may still be in the middle of `offer`."""
        self._is_closed = True
        self._take_back()


def loan_of_running_job(app: AppCore) -> Loan | None:
    """None outside a job, and for a job of another app."""
    job = running()
    if job is None or job._has_ended or job._link.app != app.name:
        return None
    return Loan(app, job)
