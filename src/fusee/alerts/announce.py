"""Opens and closes incidents, and enqueues the one alert that each of those steps sends."""

from collections.abc import Iterable

from fusee.alerts import kinds, outbox, wording
from fusee.alerts.outbox import Alert
from fusee.alerts.routes import Routes
from fusee.store import incidents
from fusee.store.incidents import Incident
from fusee.store.jobs.change import Change
from fusee.store.queries.problems import Problem


def alert_of(problem: Problem, now: int) -> Alert:
    title, message = wording.headline(problem), wording.alert_message(problem, now)
    return Alert(problem.kind.value, problem.subject, title, message, problem.job)


def as_sent(alert: Alert, incident: Incident) -> Alert:
    if incident.is_flapping:
        return alert._replace(message=f"{alert.message}\n\n{wording.FLAPPING}")
    return alert


def open_incidents(change: Change, routes: Routes, alerts: Iterable[Alert]) -> None:
    """Of the alerts about one subject that begin an incident, only the first is sent."""
    announced = set()
    # The order makes all nodes lock the incidents' rows alike.
    for alert in sorted(alerts, key=lambda alert: alert.subject):
        incident = incidents.report(change, alert.kind, alert.subject, alert.not_before)
        if incident and _topic(incident) not in announced:
            announced.add(_topic(incident))
            _send(change, routes, incident, as_sent(alert, incident))


def close_incidents(change: Change, routes: Routes, ended: list[Incident]) -> bool:
    """Sends one recovery for each topic that has no incident left. False if any stays open."""
    closed = [incident for incident in ended if incidents.resolve(change, incident)]
    if closed:
        silent = {_topic(incident) for incident in incidents.unresolved(change.db, change.app)}
        for incident in sorted(closed, key=lambda incident: incident.opened):
            if _topic(incident) not in silent:
                silent.add(_topic(incident))
                title, message = wording.recovery(incident, change.now)
                alert = Alert(kinds.RECOVERED, incident.subject, title, message)
                _send(change, routes, incident, alert)
    return len(closed) == len(ended)


def _topic(incident: Incident) -> tuple[str, str]:
    """All the ways in which one task fails are one topic. Any other incident is its own."""
    kind = kinds.FAILED if incident.kind in kinds.OF_FAILURES else incident.kind
    return kind, incident.subject


def _send(change: Change, routes: Routes, incident: Incident, alert: Alert) -> None:
    targets = routes.targets_of_alert(incident.kind, incident.subject)
    outbox.enqueue_alert(change, targets, alert.to_data(change.app, change.now))
