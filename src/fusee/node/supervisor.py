"""A node's one loop. It runs no user code, and it alone claims and records."""

import contextlib
import gc
import os
import time
from collections.abc import Callable

from fusee.errors import DatabaseError, DatabaseUnavailable, FuseeError
from fusee.model import messages as m
from fusee.node import journal
from fusee.node.chores import Chores
from fusee.node.code import Code, Release
from fusee.node.crew import Crew
from fusee.node.membership import Membership
from fusee.node.pacing import Pacing
from fusee.node.pool import Pool
from fusee.node.results import Results
from fusee.node.settings import Program, Settings
from fusee.node.turns import Turn, Turns
from fusee.store import owners
from fusee.store.database import Database
from fusee.store.outcomes import BULK
from fusee.system import spawn
from fusee.system.clock import lease_clock, ticks
from fusee.system.poller import Poller
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

_LAST_WRITE = 10.0  # how long a stopping node waits for the database to take its outcomes


class Node:
    def __init__(self, provide: Callable[[], Program], settings: Settings) -> None:
        """`provide` is called at the start and for each reload."""
        self.settings = settings
        self.poller = Poller()
        self.on_step: list[Callable[[], None]] = []  # called once it is ready, and after each step
        self._results = Results()
        self._crew = Crew(self.poller, self._hear)
        self._pool = Pool(self.poller, self._crew, self._results, settings)
        self.code = Code(provide, self._crew, not settings.spawn)
        self._attached = self._reload = self._rejoin = self._finished = False
        self._stop_requests = self._stops_seen = 0
        self._interrupt_at: float | None = None
        self._give_up_at: float | None = None
        self._lease_sent = 0.0
        self._sleep = 0.0
        self._acquit: list[int] = []  # the jobs that it held when it was taken for dead

    def stop(self) -> None:
        """Drains and then exits. A second call ends the running jobs, and a third kills them."""
        self._stop_requests += 1
        self.poller.wake()

    def reload(self) -> None:
        self._reload = True
        self.poller.wake()

    @property
    def stopping(self) -> bool:
        return self._stop_requests > 0

    def run(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.poller.close)
            cleanup.callback(self._crew.dismiss)
            signals = {
                "SIGTERM": self.stop,
                "SIGINT": self.stop,
                "SIGBREAK": self.stop,
                "SIGHUP": self.reload,
            }
            self.poller.on_signals(signals | ({"SIGCHLD": spawn.reap} if os.getpid() == 1 else {}))
            if release := self._load():
                self._open(release, cleanup)
                while not self._finished:
                    self.step()
                self._close()

    def _load(self) -> Release | None:
        self._crew.start()
        self.code.load()
        self._wait_for(lambda: self.code.fresh or self.code.error)
        if self.code.error:
            raise self.code.error
        return None if self.stopping else self.code.fresh

    def _wait_for(self, condition: Callable[[], object]) -> None:
        while not condition() and not self.stopping:
            if not self._crew.alive:
                raise FuseeError(
                    "The node's keeper process died at its start; its output may say why."
                )
            self.poller.wait(1)

    def _open(self, release: Release, cleanup: contextlib.ExitStack) -> None:
        settings = self.settings
        patience = min(3.0, max(1.0, settings.lease / 5))
        database = self.database = Database(
            release.database,
            release.name,
            durability=release.durability,
            patience=patience,
            lease=settings.lease,
        )
        cleanup.callback(database.close)
        info: dict[str, object] = {
            "workers": settings.workers,
            "queues": settings.queues and sorted(settings.queues),
        }
        deadline = time.monotonic() + (10 if database.dialect.is_server else 60)
        info |= {"allow_stored_commands": settings.allow_stored_commands, "drain": settings.drain}
        self.member = Membership(database, settings.lease, info)
        while True:
            try:
                self.member.join()
                break
            except DatabaseUnavailable:
                if time.monotonic() > deadline or self.stopping:
                    raise
                self.poller.wait(0.2)
        database.stop_creating()
        self._turns = Turns(self.member, settings, self._results)
        self._chores = Chores(self.member, settings)
        self._turns.built_in = self._chores.learn
        self._pacing = Pacing(self.poller, database.dialect, self.member.presence.key)
        cleanup.callback(self._pacing.close)
        self._ends_at = None if settings.duration is None else time.monotonic() + settings.duration
        self._attach()
        self._wait_for(lambda: self._attached)

    def _attach(self) -> None:
        presence = self.member.presence
        presence.new_ledger()
        self._crew.send(
            m.Attach(
                presence.key, presence.ledger, presence.keeper_lock, self.settings.freeze_limit
            )
        )
        self._lease_sent = 0.0

    def _hear(self, notice: m.Notice) -> None:
        if isinstance(notice, m.Attached):
            self._attached = True
        elif isinstance(notice, m.CommandNews | m.Exited):
            self._pool.hear(notice)
        else:
            self.code.hear(notice)

    def step(self) -> None:
        self.poller.wait(self._sleep)
        self._obey()
        self._pool.check(self._turns.stops)
        sleep = self._pacing.retry_at - time.monotonic()
        if sleep <= 0 and (self._crew.alive or self._replace_crew()):
            sleep = self._exchange()
        wakes = [self._pool.next_deadline(), self._results.live_due() if sleep > 0.2 else None]
        self._sleep = min([sleep, *((wake - ticks()) / SECOND + 0.001 for wake in wakes if wake)])
        journal.flush()
        for hook in self.on_step if self.code.running else ():
            hook()

    def _obey(self) -> None:
        """Acts on signals and on the times that they have set."""
        now, pool, turns = time.monotonic(), self._pool, self._turns
        if self._reload and not self.stopping:
            self._reload = False
            journal.say("reloading")
            self.code.load()
        self.code.check()
        if self._stops_seen < self._stop_requests:
            self._stops_seen += 1
            if self._stops_seen == 1:
                self._begin_stopping(now)
            elif self._interrupt_at:
                self._interrupt_at = now
            else:
                pool.interrupt("interrupted: its node was shut down", at_once=True)
        if self._interrupt_at and now >= self._interrupt_at:
            self._interrupt_at = None
            pool.interrupt("interrupted: its node was shut down")
        if self._ends_at and now >= self._ends_at:
            turns.fires = False
            turns.claims &= now < self._ends_at + 0.25  # what it has just fired still runs
        if not turns.claims:
            pool.retire_workers()
            if not pool.busy:
                self._give_up_at = self._give_up_at or now + _LAST_WRITE
                stored = not self._results.batch and not turns.in_doubt
                self._finished = (stored or now > self._give_up_at) and not pool.workers

    def _begin_stopping(self, now: float) -> None:
        self._turns.fires = self._turns.claims = False
        self._interrupt_at = now + self.settings.shutdown_timeout
        self._crew.send(m.Drain())
        if running := len(self._pool.held()):
            wait = format_duration(self.settings.shutdown_timeout)
            journal.say(
                f"stopping: waiting up to {wait} for {running} running jobs; signal again to end "
                "them now"
            )

    def _replace_crew(self) -> bool:
        """After the keeper's death, or the loss of our jobs to other nodes."""
        self._crew.dismiss()
        self._attached = False
        if self.member.presence.end_processes():
            if not self._rejoin and (
                self._pool.workers or self._pool.commands or self._pool.can_start
            ):
                journal.warn("the keeper died, and its jobs with it; starting another")
            self._pool.abandon("its node's keeper died")
            with contextlib.suppress(OSError):
                self._crew.start()
                self._attach()
                self.code.load(needed=True)
                return True
        self._crew.dismiss()
        self._pacing.retry_at = time.monotonic() + 0.5
        return False

    def _exchange(self) -> float:
        """Talks to the database, and returns how long to sleep."""
        try:
            sleep = self._talk()
            self._pacing.succeeded()
        except owners.Reaped:
            journal.warn(
                "other nodes took this one for dead, and run its jobs now; ending ours and "
                "joining again"
            )
            self._rejoin, self._crew.alive, sleep = True, False, 0.0
        except DatabaseUnavailable as error:
            self._pacing.failed(error)
            sleep = self._pacing.retry_at - time.monotonic()
            # A turn that waits for somebody's row lock must not cost the lease.
            if self.database.dialect.is_server and not self._turns.in_doubt and not self._rejoin:
                with contextlib.suppress(DatabaseError, owners.Reaped):
                    self.member.change(lambda change: None)
        self._extend_lease()
        return sleep

    def _extend_lease(self) -> None:
        until = self.member.safe_until
        if self.database.dialect.is_server and until - self._lease_sent > self.member.lease / 30:
            self._lease_sent = until
            self._crew.send(m.Lease(until))

    def _talk(self) -> float:
        pool, turns, pacing = self._pool, self._turns, self._pacing
        if self._rejoin:
            self._join_again()
        pacing.listen()
        if self.code.fresh and self._attached and not turns.in_doubt:
            self._adopt(self.code.fresh)
        began, found = ticks(), turns.look()
        pool.learn(self.member.known)
        turn = turns.take(found, pool.seating)
        active = isinstance(turn, Turn) and turn.did_something
        if isinstance(turn, Turn):
            self._extend_lease()
            pool.dispatch(turn.seats)
            pool.costs.note_turn(ticks() - began)
            _log(turn)
        if turns.claims:
            pool.grow(turn.seats if isinstance(turn, Turn) else turn)
        if self._chores.run(found, active) or active:
            pacing.stir()
            return 0.0
        if self.settings.drain and turns.claims and not pool.busy and turns.is_drained(found):
            turns.claims = False
        if not turns.claims:
            return min(pacing.poll_interval(), 0.1) if pool.busy or pool.workers else 0.0
        waits = [pacing.poll_interval(), self._chores.prune_at - time.monotonic()]
        waits.append(self.member.renewal_due - lease_clock())
        if (due := turns.next_due(found)) is not None:  # already past only if another holds it
            left = (due - found.now - (ticks() - began)) / SECOND
            waits.append(left if due > found.now else 0.005)
        return min(waits)

    def _adopt(self, release: Release) -> None:
        first = self.code.running is None
        if first:
            self._chores.at_start()
        self._turns.declare(release.declarations)
        if first and self._turns.fires:
            self._chores.fire_boot_schedules()
        self.code.adopt()
        # A turn makes thousands of objects and no cycles; the collector would only scan them.
        gc.freeze()
        gc.set_threshold(50_000)
        self._pool.retire_workers()
        self._pool.can_start = True
        tasks, schedules = len(release.declarations.tasks), len(release.declarations.schedules)
        journal.say(
            f"node {self.member.id} {'is ready' if first else 'has loaded its app again'}: "
            f"{self.database.shown}, "
            f"{_counted(tasks - schedules, 'task')}, {_counted(schedules, 'schedule')}, "
            f"up to {self.settings.workers} "
            "workers",
            event="ready" if first else "reloaded",
        )

    def _join_again(self) -> None:
        self._acquit += self._results.discard()
        self._turns.forget()
        self.member.join()
        self.member.change(lambda change: owners.acquit(change.db, self._acquit))
        self._rejoin, self._acquit = False, []

    def _close(self) -> None:
        self._crew.dismiss()
        journal.flush(force=True)
        try:
            if self._results.batch or self._turns.in_doubt:
                raise DatabaseUnavailable("the database took no outcome for too long")
            self.member.leave()
        except DatabaseUnavailable as error:
            journal.warn(
                f"stopped without signing off ({error}); another node will take back its jobs"
            )
        else:
            journal.say(f"node {self.member.id} has stopped", event="stopped")


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _log(turn: Turn) -> None:  # type: ignore[type-arg]
    for streak in turn.batch.streaks:
        if len(streak.claims) >= BULK:
            journal.streak(streak)
    for settled in turn.change.settled:
        journal.ended(settled)
    journal.events(turn.change.events)
    journal.started(turn.change.claimed)
