"""Points an app at a temporary SQLite file, with a clock that a test can move."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Self, TypeVar

from fusee.api.app import App
from fusee.api.job import Job
from fusee.api.task import Task
from fusee.errors import JobFailed, UsageError
from fusee.model.jobs.raises import Snooze
from fusee.model.nodes.hosts import EVERY_HOST, Host, this_host
from fusee.node import inline
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import outlook
from fusee.store.schedules import schedule_rows
from fusee.timing.durations import Duration
from fusee.timing.moments import from_micros

T = TypeVar("T")


class _Temporary(Database):
    is_sandbox = True

    def add(
        self, work: Callable[[Session], T], *, single: bool = False, connection: Any = None
    ) -> T:
        """The caller's connection leads to the real database, where no test's job belongs."""
        return super().add(work, single=single)

    async def add_async(
        self, work: Callable[[Session], T], *, single: bool = False, connection: Any = None
    ) -> T:
        return await super().add_async(work, single=single)


class Sandbox:
    """A context manager. Inside it the app's real database is never touched."""

    def __init__(self, app: App) -> None:
        if not isinstance(app, App):
            raise UsageError(f"A sandbox takes your fusee.App, and got a {type(app).__name__}.")
        self.app = app
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        app = self.app
        with contextlib.ExitStack() as undo:
            folder = undo.enter_context(tempfile.TemporaryDirectory(prefix="fusee-"))
            store = _Temporary(os.path.join(folder, "test.db"), app.name, durability="process")
            undo.callback(store.close)
            undo.callback(setattr, app.registry, "database", app.registry.database)
            undo.callback(setattr, app, "_store", app._store)
            app.registry.database, app._store = store.address, store
            app.registry.import_included()
            # Schedules count from now, and not from the first drain.
            inline.declare(app.registry, store)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    @property
    def now(self) -> datetime:
        return from_micros(self._now())

    def _now(self) -> int:
        return self.app.store.read(lambda db: db.now())

    def _time_of(self, when: Duration | datetime) -> int:
        now = self._now()
        if (end := Snooze(when).time(now)) < now:
            raise UsageError(f"The clock stands at {from_micros(now)}, and cannot go back.")
        return end

    def _move_to(self, moment: int) -> None:
        self.app.store.advance_clock(max(0, moment - self._now()))

    def advance(self, when: Duration | datetime) -> None:
        """Moves the clock on by a duration, or to a time. Nothing runs."""
        self._move_to(self._time_of(when))

    def drain(
        self,
        *,
        queues: Iterable[str] | None = None,
        schedules: bool = False,
        skip_sleeps: bool = False,
        signals: Mapping[str, object] | None = None,
        check: bool = False,
    ) -> int:
        """`app.drain()`. `check` raises JobFailed if a job has failed or awaits a retry."""
        ran = self.app.drain(
            queues=queues, schedules=schedules, skip_sleeps=skip_sleeps, signals=signals
        )
        if check:
            self._check_none_failed()
        return ran

    async def adrain(self, *, check: bool = False, **options: Any) -> int:
        """`app.adrain()`, with the same options as `drain`."""
        ran = await self.app.adrain(**options)
        if check:
            self._check_none_failed()
        return ran

    def _check_none_failed(self) -> None:
        if failed := self.app.jobs("failed") + self.app.jobs(retrying=True):
            raise JobFailed(f"Job {failed[0].id} ({failed[0].task}) failed: {failed[0].error}")

    def signal(self, name: str, value: object = None) -> int:
        """Sends a signal, and runs the jobs that it wakes. Returns the number of attempts."""
        self.app.signal(name, value)
        return self.drain()

    def run_for(self, when: Duration | datetime, *, schedules: bool = True) -> int:
        """Lets that time pass, and runs each job, retry and schedule as its moment comes."""
        end, ran = self._time_of(when), 0
        while True:
            began = self._now()
            ran += self.drain(schedules=schedules)
            if began >= end:
                return ran
            found = self.app.store.read(self._look)
            self._move_to(min(found.next_due(with_schedules=schedules) or end, end))

    def _look(self, db: Session) -> outlook.Outlook:
        app, host = self.app.name, Host(this_host(), frozenset([EVERY_HOST]))
        return outlook.look(db, app, schedule_rows.placements_of(db, app, host))

    def enqueued(self, task: str | Task[..., Any] | None = None) -> list[Job]:
        """The jobs that wait, oldest first."""
        waiting = ("scheduled", "blocked", "ready")
        jobs = [job for state in waiting for job in self.app.jobs(state, task)]
        return sorted(jobs, key=lambda job: job.id)
