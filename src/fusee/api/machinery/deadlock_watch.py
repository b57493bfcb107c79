"""Ends a job's wait in `result()` with an error, if nothing else could ever end it."""

import contextlib
import threading
import time

from fusee.api.machinery.app_core import AppCore
from fusee.errors import DatabaseUnavailable, UsageError
from fusee.store.jobs import result_waits
from fusee.store.queries import deadlocks
from fusee.store.queries.deadlocks import Deadlock
from fusee.worker.context import RunningJob

# In seconds. Most waits are over before the first check, and so write nothing.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_MOST_NAMED = 5


class DeadlockWatch:
    def __init__(self, app: AppCore, job: RunningJob) -> None:
        self._app = app
        self._attempt = job.id, job.attempt
        self._pause = _FIRST_PAUSE
        self._next_check = time.monotonic() + _FIRST_PAUSE
        self._noted: int | None = None
        self._is_closed = False
        self._guard = threading.Lock()  # After a cancel, a thread may still be in `check`.

    def check(self, awaited: int) -> None:
        """Call it each time that the awaited job is found unfinished."""
        if time.monotonic() < self._next_check:
            return
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._next_check = time.monotonic() + self._pause
        store, (job, _) = self._app.store, self._attempt
        with contextlib.suppress(DatabaseUnavailable):  # The next check tries again.
            self._note(awaited)
            if found := store.read(lambda db: deadlocks.find(db, self._app.name, job, awaited)):
                raise UsageError(_explained(job, awaited, found))

    def _note(self, awaited: int) -> None:
        """A job that waits for several at once notes the next when the first has ended."""
        store = self._app.store
        with self._guard:
            is_noted = store.read(lambda db: result_waits.has_noted_wait(db, *self._attempt))
            if not self._is_closed and (not is_noted or self._noted not in (None, awaited)):
                self._noted = awaited
                store.transact(
                    lambda db: result_waits.note_wait(db, *self._attempt, awaited), False
                )

    def close(self) -> None:
        with self._guard, contextlib.suppress(DatabaseUnavailable):
            self._is_closed = True
            if noted := self._noted:
                store = self._app.store
                store.transact(lambda db: result_waits.end_wait(db, *self._attempt, noted), False)


def _explained(waiter: int, awaited: int, found: Deadlock) -> str:
    start = f"Job {waiter} would wait for ever in result() for job {awaited}"
    if not found.place:
        return f"{start} ({found.task}), which cannot end before job {waiter} has."
    holders = "this job"
    if found.holders != [waiter]:
        named = ", ".join(map(str, sorted(found.holders)[:_MOST_NAMED]))
        more = " and others" if len(found.holders) > _MOST_NAMED else ""
        holders = f"jobs that wait in result() ({named}{more})"
    return (
        f"{start}: job {found.job} ({found.task}) needs {found.place}, which is held by {holders}. "
        "Use job.run, which gives up limits and resources while it waits, or give the other job "
        "an option or a key of its own."
    )
