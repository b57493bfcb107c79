"""A node's dealings with its database: one step is a look, perhaps a turn, and the chores."""

import contextlib
import gc
import time

from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.model import limits
from fusee.model.nodes.messages import Lease
from fusee.model.text.cleaning import counted, first_line, storable
from fusee.node import journal
from fusee.node.chores import Chores
from fusee.node.cluster.membership import Membership
from fusee.node.cluster.watch import Load, Watch
from fusee.node.code import Code, Release
from fusee.node.dispatch.results import Results
from fusee.node.dispatch.runners import Runners
from fusee.node.keeper.client import KeeperClient
from fusee.node.monitor import Monitor
from fusee.node.pacing import Pacing
from fusee.node.settings import Settings
from fusee.node.turns import Turn, Turns
from fusee.store import catalog, nodes
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.rules import probation
from fusee.store.queries import new_jobs
from fusee.store.schedules import schedule_rows
from fusee.system.clock import lease_clock, ticks
from fusee.timing.moments import SECOND

_LONGEST_PUT_OFF = 10_000  # microseconds for which a node may do nothing but answer requests
_PROBE_EVERY = 2.0


class Exchange:
    def __init__(
        self,
        member: Membership,
        pacing: Pacing,
        keeper: KeeperClient,
        code: Code,
        runners: Runners,
        results: Results,
        settings: Settings,
        monitor: Monitor,
    ) -> None:
        self._member, self._pacing, self._keeper, self._code = member, pacing, keeper, code
        self._runners, self._results, self._settings = runners, results, settings
        self._leased = member.database.dialect.is_server
        self._chores = Chores(member, settings)
        self._monitor = monitor
        self.turns = Turns(member, settings, results, monitor.learn)
        self._watch = Watch(member, self._group, self._load)
        self._probe_at = time.monotonic() + _PROBE_EVERY
        self._told_no_worker: str | None = None
        self.was_reaped = False
        self._whole_turn_due = 0  # on the node's clock; 0 unless the last step went well
        self._clock_offset = 0
        self._has_answered = False  # in its last whole turn, or since
        self._acquit: list[int] = []  # the jobs that it held when it was taken for dead

    def step(self) -> float:
        """Returns how long to sleep. A database that is busy or away means: try again."""
        try:
            sleep = self._answer_requests() if self._can_put_off_turn() else self._take_whole_turn()
            self._pacing.succeeded()
            self._member.stuck_since = self._results.requests.obstacle = None
        except nodes.Reaped:
            journal.warn(
                "other nodes took this one for dead, and run its jobs now; ending ours and "
                "joining again"
            )
            self.was_reaped, sleep = True, 0.0
            self._keeper.dismiss()
        except DatabaseUnavailable as error:
            self._pacing.failed(error)
            self._results.requests.obstacle = error
            self._fail_overdue_requests()
            sleep = self._pacing.retry_at - time.monotonic()
            # A turn that waits for somebody's row lock must not cost the lease.
            if self._leased and not self.turns.in_doubt and not self.was_reaped:
                self._member.stuck_since = self._member.stuck_since or lease_clock()
                with contextlib.suppress(DatabaseError, nodes.Reaped):
                    self._member.change(lambda change: None)
                self._fail_overdue_requests()
        self._extend_lease()
        return sleep

    def _fail_overdue_requests(self) -> None:
        """Called after each wait for a database that is away, since each can take seconds."""
        if self._results.requests.obstacle:
            self._runners.read_reports()
            self.turns.fail_overdue_requests()

    def _extend_lease(self) -> None:
        until = self._member.safe_until
        if self._leased and until - self._keeper.leased_until > self._member.lease / 30:
            self._keeper.leased_until = until
            self._keeper.send(Lease(until))

    def _can_put_off_turn(self) -> bool:
        """Whether jobs wait for answers, or soon will, and no worker waits for a job."""
        results = self._results
        if results.has_new_room or not self._whole_turn_due:
            return False
        return bool(results.requests) or (self._has_answered and self._runners.is_pool_full)

    def _answer_requests(self) -> float:
        due, change = self._whole_turn_due, None
        self._whole_turn_due = 0  # After a failure one is due at once.
        try:
            if self._results.requests:
                change = self.turns.take_short(ticks() + self._clock_offset)
        except (DatabaseUnavailable, nodes.Reaped):
            raise
        except Exception:  # A whole turn finds the request that is at fault, and fails that one.
            return 0.0
        self._whole_turn_due, self._has_answered = due, True
        self._pacing.note_activity()
        if change:
            journal.events(change.events)
        if ticks() >= due:
            return self._take_whole_turn()
        has_news = self._pacing.was_hinted or (change and change.readied)
        if self._results.requests or (has_news and not self._runners.is_pool_full):
            return 0.0
        return (due - ticks()) / SECOND

    def _take_whole_turn(self) -> float:
        runners, turns, pacing = self._runners, self.turns, self._pacing
        self._whole_turn_due, pacing.was_hinted = 0, False
        if self.was_reaped:
            self._join_again()
        self._fail_overdue_requests()
        if self._code.fresh and self._keeper.attached and not (turns.in_doubt or turns.retires):
            self._try_and_adopt(self._code.fresh)
        self._tell_why_no_worker()
        began, found = ticks(), turns.look()
        runners.learn(self._member.catalog.known)
        self._watch.review_if_due(self._chores.node_count)
        pacing.listen(is_watcher=self._watch.is_watcher)
        turn = turns.take(found, runners.new_plan)
        self._clock_offset = found.now - began
        if turn:
            self._dispatch(turn, self._clock_offset)
            runners.costs.note_turn(ticks() - began)
            turns.length = int(runners.costs.turn)
        if turns.claims:
            runners.grow()
        active = turn is not None and (turn.did_something or bool(self._results.requests))
        recovered = self._chores.run(found, busy=active)
        if active:
            self._probe_index_if_due()
        self._whole_turn_due = ticks() + _LONGEST_PUT_OFF
        self._has_answered = bool(turn and turn.batch.requests)
        if self._has_answered:
            pacing.note_activity()
        if (not turns.retires and self._monitor.check()) or recovered or active:
            pacing.note_activity()
            return 0.0
        if self._settings.drain and turns.claims and not runners.busy and turns.is_drained(found):
            turns.claims = False
        poll_interval = pacing.poll_interval(is_full=runners.is_pool_full)
        if not turns.claims:
            return min(poll_interval, 0.1) if runners.has_processes else 0.0
        wake = min(self._chores.next_due, turns.knowledge.next_whole_look)
        waits = [poll_interval, wake - time.monotonic()]
        waits.append(self._member.renewal_due - lease_clock())
        due = turns.next_due(found)
        if due is not None and pacing.is_standing_by:
            due = found.next_placed_schedule if turns.fires else None
        if due is not None:  # already past only if another holds it
            left = (due - found.now - (ticks() - began)) / SECOND
            waits.append(left if due > found.now else 0.005)
        return min(waits)

    def _probe_index_if_due(self) -> None:
        database, now = self._member.database, time.monotonic()
        if self._leased and not self._settings.drain and now >= self._probe_at:
            self._probe_at = now + _PROBE_EVERY
            is_slow = database.read(lambda db: new_jobs.is_index_slow(db, database.app))
            self.turns.knowledge.shortcut.is_needed = is_slow

    def _group(self) -> int | None:
        can_start = self.turns.claims and not self._told_no_worker
        return self.turns.knowledge.group() if can_start else None

    def _load(self) -> Load:
        return Load.of(len(self._runners.held()), self._settings.workers)

    def _dispatch(self, turn: Turn, clock_offset: int) -> None:
        """The database's clock is ahead of the node's clock by `clock_offset` at most."""
        self._extend_lease()
        claimed = turn.change.claimed
        # The commit's answer can come so late that the jobs are another node's by now.
        if self._leased and lease_clock() >= self._member.safe_until:
            self._results.returned(claimed)
            started = []
        else:
            for claim in claimed:
                if claim.start_by is not None:
                    claim.start_by -= clock_offset
            started = self._runners.dispatch()
        journal.turn(turn.batch.streaks, turn.change, started)

    def _try_and_adopt(self, release: Release) -> None:
        trial = self._runners.try_code(release.pinned) if self._code.needs_trial else None
        if trial is None or trial.has_passed:
            self._adopt(release)
        elif trial.error:
            self._runners.end_trial()
            self._code.reject(trial.error)

    def _tell_why_no_worker(self) -> None:
        cause = self._runners.why_no_worker
        if self._code.obstacle and not self._runners.has_processes:
            cause = self._code.obstacle
        if cause != self._told_no_worker:
            self._member.describe(no_worker=cause and storable(first_line(cause), limits.NOTE))
            self._told_no_worker = cause

    def _adopt(self, release: Release) -> None:
        first, member = self._code.running is None, self._member
        if first:
            self._chores.at_start()
        self.turns.knowledge.declare(release.declarations)
        if first and self.turns.fires:
            self._chores.fire_boot_schedules()
        tasks, schedules = member.database.read(
            lambda db: _counts(db, member.database.app, release)
        )
        self._code.adopt()
        # A turn makes thousands of objects and no cycles; the collector would only scan them.
        gc.freeze()
        gc.set_threshold(50_000)
        self._runners.adopt(release.pinned)
        journal.say(
            f"node {member.id} {'is ready' if first else 'has loaded its app again'}: "
            f"{member.database.shown}, {counted(tasks, 'task')}, "
            f"{counted(schedules, 'schedule')}, "
            f"up to {counted(self._settings.workers, 'worker')}",
            event="ready" if first else "reloaded",
        )

    def _join_again(self) -> None:
        self._acquit += self._results.discard()
        self.turns.forget_doubt()
        self._member.join()
        self._member.change(lambda change: probation.acquit(change, self._acquit))
        self.turns.knowledge.declare_again()
        self.was_reaped, self._acquit = False, []


def _counts(db: Session, app: str, release: Release) -> tuple[int, int]:
    """Tasks that no schedule runs, and schedules; the stored ones too."""
    schedules = set(schedule_rows.names(db, app))
    tasks = {task.name for task in (*release.declarations.tasks, *catalog.stored(db, app))}
    return len(tasks - schedules), len(schedules)
