"""A node's alerting: it observes each transaction, and runs the checks between turns."""

import time

from fusee.alerts import announce, checks, failures, kinds
from fusee.alerts.checks import Check
from fusee.alerts.daily_report import DailyReport
from fusee.alerts.forwarding import Forwarding
from fusee.alerts.routes import Routes
from fusee.alerts.run_reports import RunReports
from fusee.model.declarations.tasks import Declarations, TaskSpec
from fusee.node import journal
from fusee.node.cluster.membership import Membership
from fusee.store import incidents
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.change import Change

_MOST_WARNINGS = 10
_SHORTEST_GAP = 1.0  # seconds between two runs of a check, however many jobs fail


class AlertMonitor:
    def __init__(self, member: Membership) -> None:
        self._member = member
        self._app = member.database.app
        self._routes: Routes | None = None
        self._run_reports = RunReports()
        self._daily_report = DailyReport(member)
        self._report_due = checks.NEVER
        self._warned: set[str] = set()
        self._node_id: int | None = None
        self._replaced_nodes = checks.ReplacedNodes(member)
        self._repeated_failures = checks.RepeatedFailures(member)
        self._after_new_settings: list[Check] = [
            Forwarding(member),
            checks.OverdueSchedules(member),
            checks.WorkThatCannotStart(member),
            self._repeated_failures,
        ]
        # Both are on the monotonic clock.
        self._due: dict[Check, float] = {}
        self._last_run: dict[Check, float] = {}
        member.observers.append(self._observe)

    def learn(self, db: Session, declared: Declarations, trusted: bool) -> list[TaskSpec]:
        """Reads the settings afresh, and returns the tasks that deliver."""
        routes = self._routes = Routes(db, self._app, declared)
        tasks = routes.delivery_tasks(db, self._app, trusted=trusted)
        warnings = set(routes.warnings(db, self._app, tasks))
        for warning in sorted(warnings - self._warned)[:_MOST_WARNINGS]:
            journal.warn(warning)
        self._warned = warnings
        if self._node_id != self._member.id:  # at the start, and after being taken for dead
            self._node_id = self._member.id
            self._replaced_nodes.joined = db.now()
            self._due[self._replaced_nodes] = 0.0
        self._due |= dict.fromkeys(self._after_new_settings, 0.0)
        report_tasks = self._daily_report.learn(declared.mail)
        self._report_due = 0.0 if report_tasks else checks.NEVER
        return tasks + report_tasks

    def check(self) -> bool:
        """Runs the checks that are due. Says whether they may have added a job."""
        now, has_written = time.monotonic(), False
        if self._report_due <= now:
            next_in, has_written = self._daily_report.run()
            self._report_due = now + next_in
        if self._routes is None or not self._routes.everyone:
            return has_written
        for check, due in self._due.items():
            if due <= now:
                result = check.run(self._routes)
                self._due[check], self._last_run[check] = now + result.next_in, now
                has_written |= result.has_written
        return has_written

    def _observe(self, change: Change) -> None:
        routes = self._routes
        if routes is None and change.events:  # A node reaps the dead before it declares anything.
            routes = Routes(change.db, self._app, Declarations([], [], []))
        if routes is None or routes.is_empty:
            return
        self._run_reports.observe(change, routes)
        if not routes.everyone:
            return
        if any(death.by_lease for death in change.deaths):
            self._replaced_nodes.has_seen_lease_expire = True
        for settled in change.settled:
            if settled.after.error and not failures.has_succeeded(settled):
                self._repeated_failures.note_failure(settled.attempt.claim)
                self._run_soon(self._repeated_failures)
        alerts = list(failures.alerts_of(change, routes))
        announce.open_incidents(change, routes, alerts)
        if tasks := failures.successful_tasks(change) - {alert.subject for alert in alerts}:
            self._observe_successes(change, routes, tasks)

    def _observe_successes(self, change: Change, routes: Routes, tasks: set[str]) -> None:
        unresolved = incidents.unresolved(change.db, self._app)
        ended = failures.ended_by_success(change, tasks, unresolved)
        announce.close_incidents(change, routes, ended)
        if any(one.kind == kinds.KEEPS_FAILING and one.subject in tasks for one in unresolved):
            self._run_soon(self._repeated_failures)

    def _run_soon(self, check: Check) -> None:
        if check in self._last_run:
            self._due[check] = min(self._due[check], self._last_run[check] + _SHORTEST_GAP)
