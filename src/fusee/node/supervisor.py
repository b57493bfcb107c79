"""A node's one loop. It runs no user code, and it alone claims and records."""

import contextlib
import math
import os
import time
from collections.abc import Callable

from fusee.errors import DatabaseUnavailable, FuseeError, UsageError
from fusee.model.nodes import messages as m
from fusee.model.nodes.hosts import this_host
from fusee.node import journal
from fusee.node.cluster import neighbours
from fusee.node.cluster.membership import Membership
from fusee.node.code import Code, Release
from fusee.node.dispatch.results import Results
from fusee.node.dispatch.runners import Runners
from fusee.node.exchange import Exchange
from fusee.node.keeper.client import KeeperClient
from fusee.node.monitor import MakeMonitor
from fusee.node.pacing import Pacing
from fusee.node.settings import Program, Settings
from fusee.node.shutdown import Shutdown
from fusee.store.database import Database
from fusee.system.clock import ticks
from fusee.system.ipc.poller import Poller
from fusee.system.processes import spawn
from fusee.timing.moments import SECOND

# Operators can look these settings up.
_SHOWN = ("workers", "labels", "drain", "allow_stored_commands")


class Node:
    def __init__(
        self, provide: Callable[[], Program], settings: Settings, make_monitor: MakeMonitor
    ) -> None:
        """`provide` is called at the start and for each reload."""
        self.settings = settings
        self._make_monitor = make_monitor
        self.poller = Poller()
        self.on_step: list[Callable[[], None]] = []  # called once it is ready, and after each step
        self.signal_handlers: dict[str, Callable[[], object]] = {}  # beside its own
        self.must_linger: Callable[[], bool] = lambda: False  # asked once it has stopped
        self.server_patience = math.inf  # how long, at its start, it waits for a server
        self._results = Results()
        self._keeper = KeeperClient(self.poller, self._hear)
        self._runners = Runners(self.poller, self._keeper, self._results, settings)
        self.code = Code(provide, self._keeper, may_fork=not settings.spawn)
        self._reload = False
        self.stop_requests = 0
        self.retiring = False
        self._sleep = 0.0

    def stop(self) -> None:
        """Drains and then exits. A second call ends the running jobs, and a third kills them."""
        self.stop_requests += 1
        self.poller.wake()

    def retire(self) -> None:
        """Leaves all new work to other nodes, and exits once its jobs have finished."""
        self.retiring = True
        self.poller.wake()

    def reload(self) -> None:
        self._reload = True
        self.poller.wake()

    @property
    def stopping(self) -> bool:
        return self.stop_requests > 0 or self.retiring

    @property
    def is_starting_a_worker(self) -> bool:
        return self._runners.is_starting

    @property
    def why_no_worker(self) -> str | None:
        return self._runners.why_no_worker

    def run(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.poller.close)
            cleanup.callback(self._keeper.dismiss)
            stops = dict.fromkeys(("SIGTERM", "SIGINT", "SIGBREAK"), self.stop)
            others = {"SIGHUP": self.reload, "SIGCHLD": self._child_changed}
            self.poller.on_signals(stops | others | self.signal_handlers)
            try:
                release = self._load()
                if not release or not self._open(release, cleanup):
                    return
            except OSError as error:
                raise FuseeError(
                    f"The node could not start: {error}. Check the free disk space, and the limits "
                    "on open files and on processes."
                ) from None
            while self.step():
                pass
            self._close()
            while self.must_linger():
                self.poller.wait(0.02)

    def _child_changed(self) -> None:
        self._keeper.resume_if_stopped()
        if os.getpid() == 1:  # in a container, every orphan is ours
            spawn.reap()

    def _load(self) -> Release | None:
        self._keeper.start()
        self.code.load()
        self._wait_for(lambda: self.code.fresh or self.code.error)
        if self.code.error:
            raise self.code.error
        return None if self.stopping else self.code.fresh

    def _wait_for(self, condition: Callable[[], object]) -> None:
        while not condition() and not self.stopping:
            if not self._keeper.alive:
                raise FuseeError("The node's keeper died at its start; its output may say why.")
            self.poller.wait(1)

    def _open(self, release: Release, cleanup: contextlib.ExitStack) -> bool:
        """False if the node was told to stop while it waited for its database."""
        settings, keeper = self.settings, self._keeper
        database = Database(
            release.database,
            release.name,
            durability=release.durability,
            patience=min(3.0, max(1.0, settings.lease / 5)),
            lease=settings.lease,
        )
        cleanup.callback(database.close)
        shown = {name: getattr(settings, name) for name in _SHOWN}
        queues = settings.queues and sorted(settings.queues)
        file_without_database = (
            self.code.program.file_without_database if self.code.program else None
        )
        shown |= {"queues": queues, **neighbours.info(file_without_database)}
        # Only the fork server has read the env file of a Python app.
        shown["host"] = this_host(release.declarations.variables)
        member = self.member = Membership(database, settings.lease, shown)
        if not self._join(patience=self.server_patience if database.dialect.is_server else 60):
            return False
        try:
            if file_without_database:
                neighbours.refuse_other(database, file_without_database, before=member.id)
        except UsageError:
            member.leave()
            raise
        database.stop_creating()
        pacing = self._pacing = Pacing(self.poller, database.dialect, member.presence.key)
        cleanup.callback(pacing.close)
        monitor = self._make_monitor(member)
        self._exchange = Exchange(
            member, pacing, keeper, self.code, self._runners, self._results, settings, monitor
        )
        self._shutdown = Shutdown(member, keeper, self._runners, self._exchange.turns, settings)
        keeper.attach(member.presence, settings.freeze_limit)
        self._wait_for(lambda: keeper.attached)
        return True

    def _join(self, patience: float) -> bool:
        began = time.monotonic()
        has_warned = False
        while not self.stopping:
            try:
                self.member.join()
                return True
            except DatabaseUnavailable as error:
                waited = time.monotonic() - began
                if waited > patience:
                    raise
                if not has_warned:
                    journal.warn(f"waiting for the database: {error}")
                    has_warned = True
                self.poller.wait(0.2 if waited < 5 else 1.0)
        return False

    def _hear(self, notice: m.Notice) -> None:
        if isinstance(notice, m.ChildNotice):
            self._runners.hear(notice)
        elif not isinstance(notice, m.Attached):
            self._runners.end_trial()  # Its code is no longer that which was loaded last.
            self.code.hear(notice)

    def step(self) -> bool:
        """Waits, and does what is due. False once the node has come to its end."""
        self.poller.wait(self._sleep)
        if self._reload and not self.stopping:
            self._reload = False
            journal.say("reloading")
            self._runners.end_trial()
            self.code.load()
        self.code.check()
        if self.retiring:
            self._shutdown.retire()
        if self._shutdown.is_over(self.stop_requests):
            return False
        self._runners.check(self._exchange.turns.knowledge.stops)
        sleep = self._pacing.retry_at - time.monotonic()
        if sleep <= 0 and (self._keeper.alive or self._replace_keeper()):
            sleep = self._exchange.step()
        wakes = [self._runners.next_deadline(), self._results.live_due() if sleep > 0.2 else None]
        self._sleep = min([sleep, *((wake - ticks()) / SECOND + 0.001 for wake in wakes if wake)])
        journal.flush()
        for hook in self.on_step if self.code.running else ():
            hook()
        return True

    def _replace_keeper(self) -> bool:
        """After the keeper's death, or the loss of our jobs to other nodes."""
        keeper, presence = self._keeper, self.member.presence
        keeper.dismiss()
        with contextlib.suppress(OSError):  # out of something; it is tried again
            if presence.end_processes():
                if self._runners.can_start and not self._exchange.was_reaped:
                    journal.warn("the keeper died, and its jobs with it; starting another")
                self._runners.abandon("its node's keeper died")
                keeper.start()
                keeper.attach(presence, self.settings.freeze_limit)
                self.code.load(needed=True)
                return True
        keeper.dismiss()
        self._pacing.retry_at = time.monotonic() + 0.5
        return False

    def _close(self) -> None:
        self._keeper.dismiss()
        journal.flush(force=True)
        try:
            if not self._exchange.turns.all_stored:
                raise DatabaseUnavailable("the database took no outcome for too long")
            self.member.leave()
        except DatabaseUnavailable as error:
            journal.warn(f"stopped without signing off ({error}); its jobs will be taken back")
        else:
            journal.say(f"node {self.member.id} has stopped", event="stopped")
