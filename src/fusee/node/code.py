"""Loads what a node runs, at its start and at each reload."""

import contextlib
import os
import time
from collections.abc import Callable
from importlib.util import cache_from_source
from typing import NamedTuple

from fusee.errors import FuseeError, UsageError
from fusee.model.declarations import pipelines
from fusee.model.declarations.targets import require_apprise
from fusee.model.declarations.tasks import COMMAND, Declarations
from fusee.model.environment import of_commands, secrets
from fusee.model.nodes import messages as m
from fusee.node import journal
from fusee.node.keeper.client import KeeperClient
from fusee.node.settings import Program
from fusee.system.clock import ticks
from fusee.system.processes.spawn import CAN_FORK

_RETRY_AFTER = 5.0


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
    pinned: bytes  # This is its code, for workers that are spawned.


class LoadResult(NamedTuple):
    began: int  # This is on the node's clock.
    error: str | None


class Code:
    def __init__(
        self, provide: Callable[[], Program], keeper: KeeperClient, *, may_fork: bool
    ) -> None:
        self._provide = provide
        self._keeper = keeper
        self._may_fork = may_fork and CAN_FORK
        self._loading: Program | None = None
        self._retry_at: float | None = None
        # While no worker can be forked without the load, a failed load is tried again.
        self._is_needed = False
        self.running: Release | None = None
        self.fresh: Release | None = None  # It is loaded, and waits to be declared and adopted.
        self.error: FuseeError | None = None  # It is set if the last load failed.
        self.loads = 0  # This counts those that failed too.
        self._began = 0
        self.last_load = LoadResult(began=0, error=None)
        self.program: Program | None = None  # This is the last one that was provided.
        # It may refuse the first release by raising.
        self.before_start: Callable[[Release], None] = lambda release: None

    def load(self, *, needed: bool = False) -> None:
        if needed:
            self._is_needed = True
        self._retry_at = self.fresh = self.error = None
        self._began = ticks()
        try:
            program = self.program = self._loading = self._provide()
            secrets.remember(of_commands.app_secrets(program.declarations))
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
        elif self._loading:
            try:
                self._finish(self._loading, notice)
            except FuseeError as error:
                self._fail(error)

    def _finish(self, program: Program, loaded: m.Loaded | None) -> None:
        declared = program.declarations
        if loaded:
            declared = declared.plus(loaded.declarations)
            secrets.remember(of_commands.app_secrets(declared))
        missing = program.expects - {task.name for task in declared.tasks}
        if missing and self.running is None:
            raise UsageError(
                f"{min(missing)!r} was not declared when a worker imported the app. Declare tasks "
                "at the top level of a module, and name other modules in App(include=[...])."
            )
        pipelines.check(declared)
        database = (loaded and loaded.database) or program.database
        if database is None:
            raise UsageError("The app has no database; give App a path or URL, or set FUSEE_DB.")
        app = loaded or program
        pinned = loaded.pinned if loaded else b""
        release = Release(database, app.name, app.durability, declared, pinned)
        if self.running and (database, app.name) != (self.running.database, self.running.name):
            raise UsageError("The app now has another database or name, and that needs a restart.")
        require_apprise(declared.notify)
        of_commands.require_app_addresses(declared)
        tasks = {task.name: task.options for task in declared.tasks}
        for name, options in declared.schedules:
            require_apprise(options.get("notify", ()))
            try:
                of_commands.require_addresses(tasks[name] | options, declared.variables)
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None
        if self.running is None:
            self.before_start(release)
        if loaded and loaded.spawn_reason and self._may_fork:
            journal.say(f"workers are spawned, not forked: {loaded.spawn_reason}")
        self.fresh = release
        self._loading = None
        if self.running is None:  # Until this release is adopted, no code runs at all.
            self._is_needed = True

    def _fail(self, error: FuseeError) -> None:
        self.error = error
        self._loading = None
        self._count_load(str(error))
        if self._is_needed:
            journal.warn(f"the app could not be loaded; trying again in {_RETRY_AFTER:g}s: {error}")
            self._retry_at = time.monotonic() + _RETRY_AFTER
        elif self.running:
            journal.warn(f"the reload failed, and the old code keeps running: {error}")

    @property
    def needs_trial(self) -> bool:
        """Whether the fresh release has workers to start, and there is code to fall back on."""
        tasks = self.fresh.declarations.tasks if self.fresh else ()
        return not self._is_needed and any(task.kind != COMMAND for task in tasks)

    @property
    def obstacle(self) -> str | None:
        """Why no worker can be started until a load succeeds."""
        error = self.last_load.error
        return f"the app could not be loaded: {error}" if self._is_needed and error else None

    def reject(self, cause: str) -> None:
        self._keeper.send(m.Discard())
        self.fresh = None
        self._fail(UsageError(f"A worker could not start on the new code: {cause}."))

    def adopt(self) -> None:
        self._keeper.send(m.Adopt())
        self.running = self.fresh
        self.fresh = None
        self._is_needed = False
        self._count_load(error=None)

    def _count_load(self, error: str | None) -> None:
        self.loads += 1
        self.last_load = LoadResult(self._began, error)

    def check(self) -> None:
        if self._retry_at is not None and time.monotonic() > self._retry_at:
            self.load()
