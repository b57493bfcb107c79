"""The ways in which a node comes to its end: a signal, a drained queue, or its time being up."""

import time

from fusee.model.nodes.messages import Drain
from fusee.node import journal
from fusee.node.dispatch.pool import Pool
from fusee.node.keeper.client import KeeperClient
from fusee.node.settings import Settings
from fusee.node.turns import Turns
from fusee.timing.durations import format_duration

_LAST_WRITE = 10.0  # how long a stopping node waits for the database to take its outcomes
_LAST_CLAIMS = 0.25  # what a tick has only just fired still runs
_SLOW_START = 60.0  # even if its first worker takes this long to start
_SHUT_DOWN = "interrupted: its node was shut down"


class Shutdown:
    def __init__(self, keeper: KeeperClient, pool: Pool, turns: Turns, settings: Settings) -> None:
        self._keeper, self._pool, self._turns = keeper, pool, turns
        self._timeout = settings.shutdown_timeout
        self._ends_at = None if settings.duration is None else time.monotonic() + settings.duration
        self._claims_end: float | None = None
        self._obeyed = 0
        self._interrupt_at: float | None = None
        self._give_up_at: float | None = None

    def is_over(self, requests: int) -> bool:
        """Takes the next step, given how often the node has been asked to stop."""
        now, pool, turns = time.monotonic(), self._pool, self._turns
        while self._obeyed < requests:
            self._obeyed += 1
            if self._obeyed == 1:
                self._begin(now)
            elif self._interrupt_at and self._interrupt_at > now:
                self._interrupt_at = now
            else:
                pool.interrupt(_SHUT_DOWN, at_once=True)
        if self._interrupt_at and now >= self._interrupt_at:
            self._interrupt_at = None
            pool.interrupt(_SHUT_DOWN)
        if self._ends_at and now >= self._ends_at:
            turns.fires = False
            starting = pool.workers and not any(worker.ready for worker in pool.workers.values())
            if self._claims_end is not None or not starting or now > self._ends_at + _SLOW_START:
                self._claims_end = self._claims_end or now + _LAST_CLAIMS
                turns.claims &= now < self._claims_end
        if turns.claims:
            return False
        pool.retire_workers()
        if pool.busy:
            return False
        self._give_up_at = self._give_up_at or now + _LAST_WRITE
        return (turns.all_stored or now > self._give_up_at) and not pool.workers

    def _begin(self, now: float) -> None:
        self._turns.fires = self._turns.claims = False
        self._interrupt_at = now + self._timeout
        self._keeper.send(Drain())
        if running := len(self._pool.held()):
            journal.say(
                f"stopping: waiting up to {format_duration(self._timeout)} for "
                f"{journal.counted(running, 'running job')}; signal again to end them now"
            )
