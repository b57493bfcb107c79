"""The ways in which a node ends: a signal, a restart, a drained queue, or its time being up."""

import os
import time

from fusee.errors import DatabaseError
from fusee.model.declarations.tasks import job_rules
from fusee.model.jobs.outcome import Claim
from fusee.model.nodes.messages import Drain
from fusee.model.text.cleaning import counted
from fusee.node import journal
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.runners import Runners
from fusee.node.keeper.client import KeeperClient
from fusee.node.settings import LONGEST_STOP, USUAL_SHUTDOWN_TIMEOUT, Settings
from fusee.node.turns import Turns
from fusee.system import sd_notify
from fusee.timing.durations import format_duration

# A stopping node waits this many seconds for the database to take its outcomes.
_LAST_WRITE = 10.0
# When its time is up, a node claims for a moment longer, so that what it has just fired still runs.
_LAST_CLAIMS = 0.25
# That moment begins once a worker is ready, for which it waits at most this long.
_SLOW_START = 60.0
_SHUT_DOWN = "interrupted: its node was shut down"


class Shutdown:
    def __init__(
        self,
        member: Membership,
        keeper: KeeperClient,
        runners: Runners,
        turns: Turns,
        settings: Settings,
    ) -> None:
        self._member = member
        self._keeper = keeper
        self._runners = runners
        self._turns = turns
        given = settings.shutdown_timeout
        self._timeout = USUAL_SHUTDOWN_TIMEOUT if given is None else given
        # A container's platform kills it when its own time is up, which is worse than a TERM.
        self._may_spare = given is None and os.getpid() != 1
        self._has_interrupted_all = False
        self._ends_at = None if settings.duration is None else time.monotonic() + settings.duration
        self._claims_end: float | None = None
        self._requests_seen = 0
        self._interrupt_at: float | None = None
        self._give_up_at: float | None = None

    def is_over(self, requests: int) -> bool:
        """Takes the next step, given how often the node has been asked to stop."""
        now, runners, turns = time.monotonic(), self._runners, self._turns
        while self._requests_seen < requests:
            self._requests_seen += 1
            self._escalate(now)
        if self._interrupt_at and now >= self._interrupt_at:
            self._interrupt_at = None
            self._interrupt()
        if self._ends_at and now >= self._ends_at:
            self._wind_down(now, self._ends_at)
        if turns.claims:
            return False
        runners.retire()
        if runners.busy:
            return False
        if turns.retires and not requests and not turns.all_stored:  # nobody waits for its exit
            return False
        self._give_up_at = self._give_up_at or now + _LAST_WRITE
        return (turns.all_stored or now > self._give_up_at) and not runners.has_processes

    def retire(self) -> None:
        """Like a first request to stop, but the running jobs have all the time that they need."""
        if self._turns.retires:
            return
        self._turns.retires = True
        self._take_no_more()
        if running := len(self._runners.held()):
            journal.say(f"retiring: waiting for {counted(running, 'running job')}")

    def _take_no_more(self) -> None:
        self._turns.fires = self._turns.claims = False
        self._keeper.send(Drain())

    def _escalate(self, now: float) -> None:
        """The first request lets jobs finish, the next interrupts them, and any more kill them."""
        if self._requests_seen == 1:
            self._begin(now)
        elif self._requests_seen == 2 and not self._has_interrupted_all:
            self._interrupt_at, self._may_spare = now, False
        else:
            self._runners.interrupt(_SHUT_DOWN, at_once=True)

    def _interrupt(self) -> None:
        """A job that cannot run again would be lost, so by default it may finish, as in cron."""
        spared = list(filter(self._would_be_lost, self._runners.held())) if self._may_spare else []
        if spared and sd_notify.is_machine_going_down():
            spared = []
        self._runners.interrupt(_SHUT_DOWN, spared={claim.id for claim in spared})
        self._has_interrupted_all = not spared
        if spared:  # An older or a hand-written unit may allow far less.
            sd_notify.extend_timeout(LONGEST_STOP)
        for claim in spared:
            journal.say(
                f"stopping: waiting for job {claim.id} ({claim.task}), which cannot run again; "
                "signal again to end it now"
            )

    def _would_be_lost(self, claim: Claim) -> bool:
        """Not so a loop, or a run at boot, which is often a server: neither may ever end."""
        catalog = self._member.catalog
        task = catalog.known.get(claim.task)
        if not job_rules(task.options if task else {}, claim.options).at_most_once:
            return False
        try:
            rules = self._member.database.read(lambda db: catalog.start_rules(db, claim.task))
        except DatabaseError:
            return True
        plan = rules.plan if rules else None
        return not (plan and (plan.loops or plan.options.get("reboot")))

    def _wind_down(self, now: float, ended_at: float) -> None:
        """The node's time is up, so it stops firing at once and claiming soon after."""
        self._turns.fires = False
        if self._claims_end is None:
            if self._runners.is_starting and now <= ended_at + _SLOW_START:
                return
            self._claims_end = now + _LAST_CLAIMS
        if now >= self._claims_end:
            self._turns.claims = False

    def _begin(self, now: float) -> None:
        self._take_no_more()
        self._interrupt_at = now + self._timeout
        if running := len(self._runners.held()):
            journal.say(
                f"stopping: waiting up to {format_duration(self._timeout)} for "
                f"{counted(running, 'running job')}; signal again to end them now"
            )
