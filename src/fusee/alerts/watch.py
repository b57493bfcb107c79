"""Turns what a node sees into incidents, and those into alerts."""

import socket
import time
from collections.abc import Iterable

from fusee.alerts import couriers, forwarding
from fusee.alerts.reports import Reports
from fusee.alerts.routes import Routes
from fusee.alerts.troubles import NODE_DIED, OVERDUE, Trouble, successes, troubles
from fusee.model.tasks import Declarations, TaskSpec
from fusee.node import journal
from fusee.node.cluster.membership import Membership
from fusee.store import incidents
from fusee.store.db.dialects.base import Session
from fusee.store.incidents import Incident
from fusee.store.jobs.change import Change
from fusee.store.schedules import overdue, schedule_rows
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

_FLAPPING = "\n\nThis keeps coming back. No more is sent about it until it has been calm for 1h."
_NEVER = float("inf")
_OF_SCHEDULES = ("failing", "halted", OVERDUE)


class Alerts:
    def __init__(self, member: Membership) -> None:
        self._member = member
        self._app = member.database.app
        self._routes: Routes | None = None
        self._reports = Reports()
        self._warned: set[str] = set()
        self._joined = 0, 0  # as which node, and when
        self._overdue_at = self._welcome_at = self._forward_at = _NEVER
        self._saw_lapse = False
        member.observers.append(self._observe)

    def learn(self, db: Session, declared: Declarations, trusted: bool) -> list[TaskSpec]:
        """Reads the settings afresh, and returns the tasks that deliver."""
        routes = self._routes = Routes(db, self._app, declared)
        tasks = routes.tasks(db, self._app, trusted)
        warnings = set(routes.warnings(db, self._app, tasks))
        for warning in sorted(warnings - self._warned)[:10]:
            journal.warn(warning)
        self._warned = warnings
        self._overdue_at = 0.0 if routes else _NEVER
        self._forward_at = 0.0 if routes.everyone else _NEVER
        if self._joined[0] != self._member.id:  # at the start, and after being taken for dead
            self._joined, self._welcome_at = (self._member.id, db.now()), 0.0 if routes else _NEVER
        return tasks

    def _observe(self, change: Change) -> None:
        routes = self._routes
        if routes is None and change.events:  # a node buries the dead before it declares anything
            routes = Routes(change.db, self._app, Declarations([], [], []))
        if not routes:
            return
        self._reports.observe(change, routes)
        if not routes.everyone:
            return
        found = list(troubles(change, routes))
        self._saw_lapse |= any(death.by_lease for death in change.deaths)
        self._raise(change, routes, found)
        if well := successes(change) - {trouble.subject for trouble in found}:
            unresolved = incidents.unresolved(change.db, self._app)
            # A job that was enqueued by hand says nothing of its schedule, which stays in trouble.
            ran = well & {s.attempt.claim.task for s in change.settled if s.attempt.claim.schedule}
            over = [
                one
                for one in unresolved
                if one.subject in (ran if one.kind in _OF_SCHEDULES else well)
                and one.kind != NODE_DIED
            ]
            self._resolve(change, routes, _not_halted(change, over))

    def _raise(self, change: Change, routes: Routes, found: Iterable[Trouble]) -> None:
        told = set()
        for kind, subject, title, message, job, since in sorted(found, key=lambda t: t.subject):
            incident = incidents.report(change, kind, subject, since)
            if incident and subject not in told:
                told.add(subject)
                text = message + _FLAPPING * incident.flapping
                self._post(change, routes, incident, kind, title, text, job)

    def _resolve(self, change: Change, routes: Routes, over: list[Incident]) -> bool:
        """One notice for each subject, whatever was wrong with it. False if any stays open."""
        closed = [incident for incident in over if incidents.resolve(change, incident)]
        first = {one.subject: one for one in sorted(closed, key=lambda one: -one.opened)}
        for subject, incident in first.items():
            after = format_duration((change.now - incident.opened) // SECOND)
            if incident.kind == NODE_DIED:
                title, what = "a node is running again", f"It started after the death on {subject}"
            else:
                title, what = f"{subject} has recovered", "A job has succeeded"
            message = f"{what}, {after} after the alert."
            self._post(change, routes, incident, "recovered", title, message)
        return len(closed) == len(over)

    def _post(
        self,
        change: Change,
        routes: Routes,
        incident: Incident,
        kind: str,
        title: str,
        message: str,
        job: int | None = None,
    ) -> None:
        subject, of_node = incident.subject, incident.kind == NODE_DIED
        targets = routes.default or routes.everyone if of_node else routes.targets(subject)
        alert = couriers.alert_of(self._app, change.now, kind, subject, title, message, job)
        couriers.post_alert(change, targets, alert)

    def check(self) -> bool:
        """Looks for what no transaction shows. Says whether it may have added a job."""
        now, routes = time.monotonic(), self._routes
        if routes is None:
            return False
        if now >= self._welcome_at:
            self._welcome_at = now + self._member.tell(lambda change: self._welcome(change, routes))
            return True
        if now >= self._forward_at and self._forward(routes):
            return True
        return now >= self._overdue_at and self._check_overdue(routes)

    def _forward(self, routes: Routes) -> bool:
        found = self._member.database.read(lambda db: forwarding.stranded(db, self._app, routes))
        if found:
            self._member.tell(lambda change: forwarding.forward(change, routes, found))
        self._forward_at = time.monotonic() + 1 if found else _NEVER  # one may have been running
        return bool(found)

    def _welcome(self, change: Change, routes: Routes) -> float:
        """This node stands in for those that died before it joined. Says when to look again."""
        # A death on another host shows only when its lease has run out. So does one in a
        # container that was made anew under our host's name.
        joined, here = self._joined[1], None if self._saw_lapse else socket.gethostname()
        noticed = joined + (self._member.lease + 2) * SECOND * change.db.dialect.is_server
        incidents.prune(change)
        unresolved = incidents.unresolved(change.db, self._app)
        dead = [
            one
            for one in unresolved
            if one.kind == NODE_DIED and one.seen <= (joined if one.subject == here else noticed)
        ]
        settled = self._resolve(change, routes, dead)
        if change.now < noticed:
            return (noticed - change.now) / SECOND
        return _NEVER if settled else incidents.CALM / SECOND

    def _check_overdue(self, routes: Routes) -> bool:
        limits = {
            routes.rows[name].id: options["overdue"]
            for name, options in routes.options.items()
            if "overdue" in options and routes.targets(name)
        }
        if not limits:
            self._overdue_at = _NEVER
            return False
        chosen = "NOT INDEXED WHERE id IN ? AND halted = 0"

        def look(db: Session) -> dict[int, float]:
            """The seconds that each has left, if it is not known to be overdue."""
            unresolved = incidents.unresolved(db, self._app)
            seen = {one.subject: one.seen for one in unresolved if one.kind == OVERDUE}
            now, rows = db.now(), schedule_rows.select(db, chosen, list(limits))
            times = ((r, overdue.overdue_at(r)) for r in rows if seen.get(r.name, 0) < r.changed)
            return {row.id: (at - now) / SECOND for row, at in times if at}

        def alert(change: Change) -> None:
            rows = schedule_rows.select(change.db, f"{chosen} ORDER BY id FOR UPDATE", late)
            found = [
                Trouble(
                    OVERDUE, r.name, f"{r.name} is overdue", overdue.explain(r), None, r.changed
                )
                for r in rows
                if (at := overdue.overdue_at(r)) and at <= change.now
            ]
            self._raise(change, routes, found)

        left = self._member.database.read(look)
        if late := [schedule for schedule, seconds in left.items() if seconds <= 0]:
            self._member.tell(alert)
        wait = min(60, *limits.values(), *(seconds for seconds in left.values() if seconds > 0))
        self._overdue_at = time.monotonic() + max(wait, 0.25)
        return bool(late)


def _not_halted(change: Change, over: list[Incident]) -> list[Incident]:
    """A triggered run may succeed while its schedule stays halted."""
    names = [one.subject for one in over if one.kind == "halted"]
    rows = (schedule_rows.find(change.db, change.app, name) for name in names)
    halted = {row.name for row in rows if row and row.halted}
    return [one for one in over if one.subject not in halted]
