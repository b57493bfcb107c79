"""Inside a job, has the job's node store new jobs, so that the worker needs no connection.

Each function returns the ids in each stage, or None if the caller must use a connection after all.
"""

import contextlib
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from fusee.api.machinery.app_core import AppCore
from fusee.model import limits
from fusee.model.calls.new_jobs import Stages, StoredIds
from fusee.model.nodes.messages import Enqueue
from fusee.system.clock import ticks
from fusee.worker.context import RunningJob, running
from fusee.worker.requests import JobHasEnded, Request

_TIGHT_LOOP = 16  # requests in a row


class _Pace:
    """Notices a job that does little but wait for one enqueue after another.

    Each request waits for a whole turn, which takes several times as long as a single insert. So
    such a job uses a connection for the rest of its attempt, if its worker may keep one.
    """

    def __init__(self) -> None:
        self.is_tight_loop = False
        self._in_a_row = 0
        self._last_answer = 0
        self._last_wait = 0

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        began = ticks()
        yield
        # The gap is negative if the job sends its requests side by side, and those share turns.
        follows_at_once = 0 <= began - self._last_answer < self._last_wait
        self._in_a_row = self._in_a_row + 1 if follows_at_once else 1
        self._last_answer = ticks()
        self._last_wait = self._last_answer - began
        if self._in_a_row >= _TIGHT_LOOP:
            self.is_tight_loop = True


_paces = WeakKeyDictionary[RunningJob, _Pace]()


def enqueue(app: AppCore, stages: Stages) -> StoredIds | None:
    ids: StoredIds | None = None
    if request := _request(app, stages):
        with contextlib.suppress(JobHasEnded), _paces[request.job].waiting():
            ids = app.registry.requester.ask(request)
    return ids


async def enqueue_async(app: AppCore, stages: Stages) -> StoredIds | None:
    ids: StoredIds | None = None
    if request := _request(app, stages):
        with contextlib.suppress(JobHasEnded), _paces[request.job].waiting():
            ids = await app.registry.requester.ask_async(request)
    return ids


def _request(app: AppCore, stages: Stages) -> Request | None:
    job, store = running(), app.store
    if job is None or not app.registry.requester.serves(job, store.address):
        return None
    if _paces.setdefault(job, _Pace()).is_tight_loop and store.can_keep_connection():
        return None
    # More than this would make the node's turn long, and cannot be split without losing "all or
    # none".
    everything = [jobs for stage in stages for jobs in stage]
    rows = sum(len(jobs.payloads) + len(jobs.after) for jobs in everything)
    if rows > limits.REQUEST_ROWS:
        return None
    if sum(len(text) for jobs in everything for text in jobs.payloads) > limits.REQUEST_SIZE:
        return None
    return Request(job, Enqueue(stages), rows, store.patience)
