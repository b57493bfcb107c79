"""What a node looks for between its turns, because no single transaction shows it.

Each check's `run` does its work once, and says in how many seconds it wants to run again.
"""

import socket
from typing import NamedTuple, Protocol

from fusee.alerts import announce, kinds
from fusee.alerts.routes import Routes
from fusee.model.jobs.lanes import LaneKind
from fusee.model.jobs.outcome import Claim
from fusee.node.cluster.membership import Membership, is_gone
from fusee.store import incidents
from fusee.store.db.dialects.base import Session
from fusee.store.incidents import Incident
from fusee.store.jobs.change import Change
from fusee.store.nodes import Owner
from fusee.store.queries import live_nodes, problems
from fusee.store.queries.live_nodes import LiveNodes
from fusee.store.queries.problems import Problem, ProblemKind
from fusee.store.schedules import overdue, schedule_rows
from fusee.timing.moments import SECOND

NEVER = float("inf")
INTERVAL = 15.0  # seconds
GRACE = 120.0  # A restart or a rolling deploy may leave work without a node for this many seconds.
_NOTE_AGAIN = 60 * SECOND  # how often an open incident's cause is noted as still there
_TELL_OF_FAILURES = (kinds.FAILED, kinds.FAILING, kinds.STALLED, kinds.HALTED)


class Result(NamedTuple):
    next_in: float
    has_written: bool = False  # If so, it may have added a job.


class Check(Protocol):
    def run(self, routes: Routes) -> Result: ...


def _live_nodes(db: Session, member: Membership) -> LiveNodes:
    def is_dead(node: Owner) -> bool:
        return node.id != member.id and is_gone(member.database, node)

    return live_nodes.read(db, member.database.app, is_dead)


def _key(item: Problem | Incident) -> tuple[str, str]:
    return item.kind, item.subject


def _update_incidents(
    member: Membership,
    routes: Routes,
    now: int,
    *,
    present: list[Problem],
    unresolved: list[Incident],
    ended: list[Incident],
) -> bool:
    """Whether there was anything to write, which mostly there is not."""
    noted = {_key(incident) for incident in unresolved if now - incident.seen < _NOTE_AGAIN}
    alerts = [
        announce.alert_of(problem, now)
        for problem in present
        if _key(problem) not in noted and routes.targets_of_alert(problem.kind, problem.subject)
    ]

    def write(change: Change) -> None:
        announce.open_incidents(change, routes, alerts)
        announce.close_incidents(change, routes, ended)

    if alerts or ended:
        member.change_and_log(write)
    return bool(alerts or ended)


def _may_end(unresolved: list[Incident], found: list[Problem], now: int) -> list[Incident]:
    keys = set(map(_key, found))
    return [one for one in unresolved if _key(one) not in keys and not one.is_held_open(now)]


class WorkThatCannotStart:
    """Alerts about jobs that no node will start, once that has lasted for the grace."""

    _KINDS = (
        problems.CANNOT_START
        | problems.OF_NODES
        | {ProblemKind.UNKNOWN_RESOURCE}
        | {ProblemKind.SHORTAGE, ProblemKind.NOT_RELEASED, ProblemKind.CANNOT_END}
    )

    def __init__(self, member: Membership) -> None:
        self._member = member
        self._first_seen: dict[tuple[str, str], int] = {}

    def run(self, routes: Routes) -> Result:
        now, found, unresolved = self._member.database.read(self._read)
        self._first_seen = {key: self._first_seen.get(key, now) for key in map(_key, found)}
        lasting = [one for one in found if now - self._first_seen[_key(one)] >= GRACE * SECOND]
        ended = _may_end(unresolved, found, now)
        known = {*map(_key, lasting), *map(_key, unresolved)}
        if any(one.kind in problems.CANNOT_START and _key(one) not in known for one in found):
            # It may be the same jobs, which meet another obstacle while a node restarts.
            ended = [one for one in ended if one.kind not in problems.CANNOT_START]
        has_written = _update_incidents(
            self._member, routes, now, present=lasting, unresolved=unresolved, ended=ended
        )
        return Result(INTERVAL, has_written)

    def _read(self, db: Session) -> tuple[int, list[Problem], list[Incident]]:
        app = self._member.database.app
        # These come first, so that an incident that another node opens meanwhile is not closed.
        unresolved = [one for one in incidents.unresolved(db, app) if one.kind in self._KINDS]
        live = _live_nodes(db, self._member)
        found = problems.find(db, app, live, self._KINDS)
        # An alert about an alert would never end.
        found = [one for one in found if not (one.lane and one.lane.kind is LaneKind.ALERTS)]
        return live.now, found, unresolved


class RepeatedFailures:
    """Alerts about tasks that keep failing.

    To find the failing jobs, the health check reads all unfinished ones. A node instead remembers
    those that it has seen fail, and reads them all only before it announces a recovery.
    """

    def __init__(self, member: Membership) -> None:
        self._member = member
        self._failing_jobs: list[int] = []  # one for each problem that the last run found
        self._new_failures: dict[str, Claim] = {}  # by task, the job with the most attempts

    def note_failure(self, claim: Claim) -> None:
        worst = self._new_failures.get(claim.task)
        if worst is None or claim.attempt >= worst.attempt:
            self._new_failures[claim.task] = claim

    def run(self, routes: Routes) -> Result:
        now, found, unresolved = self._member.database.read(self._read)
        if found:  # Another node may have alerted about the very failures that were just read.
            app = self._member.database.app
            latest = self._member.database.read(lambda db: incidents.unresolved(db, app))
            unresolved += [one for one in latest if one.kind in _TELL_OF_FAILURES]
        self._failing_jobs = [problem.job for problem in found if problem.job]
        self._new_failures = {}
        own = [one for one in unresolved if one.kind == kinds.KEEPS_FAILING]
        # Whoever has been told that a task's jobs fail needs no second alert to say so.
        told = {one.subject for one in unresolved if one.kind in _TELL_OF_FAILURES}
        told -= {one.subject for one in own}
        has_written = _update_incidents(
            self._member,
            routes,
            now,
            present=[problem for problem in found if problem.subject not in told],
            unresolved=own,
            ended=_may_end(own, found, now),
        )
        return Result(INTERVAL, has_written)

    def _read(self, db: Session) -> tuple[int, list[Problem], list[Incident]]:
        app, wanted = self._member.database.app, [ProblemKind.KEEPS_FAILING]
        unresolved = incidents.unresolved(db, app)
        live = _live_nodes(db, self._member)
        jobs = [*self._failing_jobs, *(claim.id for claim in self._new_failures.values())]
        found = problems.find(db, app, live, wanted, failed_jobs=jobs)
        if any(one.kind in wanted for one in _may_end(unresolved, found, live.now)):
            found = problems.find(db, app, live, wanted)
        return live.now, found, unresolved


class OverdueSchedules:
    """Alerts at the moment when a schedule has gone too long without a success."""

    _CHOSEN = "NOT INDEXED WHERE id IN ? AND halted = 0"
    _SHORTEST_WAIT, _LONGEST_WAIT = 0.25, 60.0

    def __init__(self, member: Membership) -> None:
        self._member = member

    def run(self, routes: Routes) -> Result:
        limits = {
            routes.rows[name].id: options["overdue"]
            for name, options in routes.options.items()
            if "overdue" in options and routes.targets(name)
        }
        if not limits:
            return Result(NEVER)
        left = self._member.database.read(lambda db: self._seconds_left(db, list(limits)))
        late = [schedule for schedule, seconds in left.items() if seconds <= 0]
        if late:
            self._member.change_and_log(lambda change: self._alert(change, routes, late))
        waits = [*limits.values(), *(seconds for seconds in left.values() if seconds > 0)]
        return Result(max(self._SHORTEST_WAIT, min(self._LONGEST_WAIT, *waits)), bool(late))

    def _seconds_left(self, db: Session, schedules: list[int]) -> dict[int, float]:
        """For each schedule that is not already known to be overdue."""
        unresolved = incidents.unresolved(db, self._member.database.app)
        seen = {one.subject: one.seen for one in unresolved if one.kind == kinds.OVERDUE}
        live, left = _live_nodes(db, self._member), {}
        for row in schedule_rows.select(db, self._CHOSEN, schedules):
            deadline = overdue.overdue_at(row, live.coverage)
            if deadline and seen.get(row.name, 0) < row.changed:
                left[row.id] = (deadline - live.now) / SECOND
        return left

    def _alert(self, change: Change, routes: Routes, schedules: list[int]) -> None:
        # The lock keeps out a success that another node is about to record.
        rows = schedule_rows.select(change.db, f"{self._CHOSEN} ORDER BY id FOR UPDATE", schedules)
        coverage = _live_nodes(change.db, self._member).coverage
        alerts = [
            announce.alert_of(problem, change.now)._replace(not_before=row.changed)
            for row in rows
            if (problem := problems.overdue_problem(row, change.now, coverage))
        ]
        announce.open_incidents(change, routes, alerts)


class ReplacedNodes:
    """Announces that this node stands in for those that died before it joined."""

    _REAPING_TIME = 2.0  # seconds from the end of a lease until some node has reaped its owner

    def __init__(self, member: Membership) -> None:
        self._member = member
        self.joined = 0
        self.has_seen_lease_expire = False

    def run(self, routes: Routes) -> Result:
        next_in = self._member.change_and_log(lambda change: self._close_incidents(change, routes))
        return Result(next_in, has_written=True)

    def _close_incidents(self, change: Change, routes: Routes) -> float:
        # A death on another host shows only when its lease has run out. So does one in a
        # container that was made anew under this host's name.
        all_noticed = self.joined
        if change.db.dialect.is_server:
            all_noticed += int((self._member.lease + self._REAPING_TIME) * SECOND)

        def was_before_joining(death: Incident) -> bool:
            is_local = death.subject == socket.gethostname() and not self.has_seen_lease_expire
            return death.seen <= (self.joined if is_local else all_noticed)

        incidents.prune(change)
        unresolved = incidents.unresolved(change.db, change.app)
        deaths = [one for one in unresolved if one.kind == kinds.NODE_DIED]
        ended = list(filter(was_before_joining, deaths))
        are_all_closed = announce.close_incidents(change, routes, ended)
        if change.now < all_noticed:
            return (all_noticed - change.now) / SECOND
        return NEVER if are_all_closed else incidents.CALM / SECOND
