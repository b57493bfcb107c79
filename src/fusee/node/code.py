"""Loads what a node runs, at its start and at each reload."""

import contextlib
import os
import time
from collections.abc import Callable
from importlib.util import cache_from_source
from typing import NamedTuple

from fusee.errors import FuseeError, UsageError
from fusee.model.declarations.targets import require_apprise
from fusee.model.declarations.tasks import Declarations
from fusee.model.nodes import messages as m
from fusee.node import journal
from fusee.node.keeper.client import KeeperClient
from fusee.node.settings import Program
from fusee.system.clock import ticks
from fusee.system.processes.spawn import CAN_FORK

_RETRY = 5.0


def forget_bytecode(path: str) -> None:
    """Python trusts its cache if size and whole second match, as they do after a quick edit."""
    with contextlib.suppress(OSError):
        os.unlink(cache_from_source(path))


class Release(NamedTuple):
    """One loaded version of the app."""

    database: str
    name: str
    durability: str
    declarations: Declarations
    pinned: bytes  # its code, for workers that are spawned


class Code:
    def __init__(
        self, provide: Callable[[], Program], keeper: KeeperClient, may_fork: bool
    ) -> None:
        self._provide = provide
        self._keeper = keeper
        self._may_fork = may_fork and CAN_FORK
        self._program: Program | None = None  # while it is being loaded
        self._retry_at: float | None = None
        self._needed = False  # without it no worker can be forked, so a failure is tried again
        self.running: Release | None = None
        self.fresh: Release | None = None  # loaded, and waiting to be declared and adopted
        self.error: FuseeError | None = None  # of the last load
        self.loads = 0  # how many have ended, either way
        self._began = 0
        self.ended: tuple[int, str | None] = 0, None  # the last to end: when it began, its error
        self.program: Program | None = None  # the last that was provided
        self.before_start: Callable[[Release], None] = lambda release: None  # may refuse it

    def load(self, needed: bool = False) -> None:
        self._needed |= needed
        self._retry_at, self.fresh, self.error = None, None, None
        self._began = ticks()
        try:
            program = self.program = self._program = self._provide()
            if program.source:
                if self.running and program.source.file:
                    forget_bytecode(program.source.file)
                self._keeper.send(m.Load(program.source, self._may_fork))
            else:
                self._finish(program, None)
        except FuseeError as error:
            self._fail(error)

    def hear(self, notice: m.Loaded | m.LoadFailed | m.ServerGone) -> None:
        if isinstance(notice, m.ServerGone):
            journal.warn("the fork server died; starting another")
            self.load(needed=True)
        elif isinstance(notice, m.LoadFailed):
            self._fail(UsageError(notice.error))
        elif self._program:
            try:
                self._finish(self._program, notice)
            except FuseeError as error:
                self._fail(error)

    def _finish(self, program: Program, loaded: m.Loaded | None) -> None:
        declared = program.declarations
        if loaded:
            declared = declared.plus(loaded.declarations)
        missing = program.expects - {task.name for task in declared.tasks}
        if missing and self.running is None:
            raise UsageError(
                f"{min(missing)!r} was not declared when a worker imported the app. Declare tasks "
                "at the top level of a module, and name other modules in App(include=[...])."
            )
        database = (loaded and loaded.database) or program.database
        if database is None:
            raise UsageError("The app has no database; give App a path or URL, or set FUSEE_DB.")
        app = loaded or program
        pinned = loaded.pinned if loaded else b""
        release = Release(database, app.name, app.durability, declared, pinned)
        if self.running and release[:2] != self.running[:2]:
            raise UsageError("The app now has another database or name, and that needs a restart.")
        require_apprise(declared.notify)
        for schedule in declared.schedules:
            require_apprise(schedule.options.get("notify", ()))
        if self.running is None:
            self.before_start(release)
        if loaded and loaded.spawn_reason and self._may_fork:
            journal.say(f"workers are spawned, not forked: {loaded.spawn_reason}")
        self.fresh, self._program = release, None
        self._needed |= self.running is None  # until it is adopted, no code runs at all

    def _fail(self, error: FuseeError) -> None:
        self.error, self._program = error, None
        self.loads, self.ended = self.loads + 1, (self._began, str(error))
        if self._needed:
            journal.warn(f"the app could not be loaded; trying again in {_RETRY:g}s: {error}")
            self._retry_at = time.monotonic() + _RETRY
        elif self.running:
            journal.warn(f"the reload failed, and the old code keeps running: {error}")

    def adopt(self) -> None:
        self._keeper.send(m.Adopt())
        self.running, self.fresh, self._needed = self.fresh, None, False
        self.loads, self.ended = self.loads + 1, (self._began, None)

    def check(self) -> None:
        if self._retry_at is not None and time.monotonic() > self._retry_at:
            self.load()
