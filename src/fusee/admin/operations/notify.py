"""Delivers an alert here and now, with no node and no retry."""

import asyncio
import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fusee.admin.listings import nodes
from fusee.alerts import announce, checks, kinds, outbox
from fusee.alerts.outbox import Alert, Recipient
from fusee.alerts.routes import Routes
from fusee.config.target import Target
from fusee.errors import DatabaseError, FuseeError, UsageError, suggest
from fusee.model.declarations.targets import ALERT, TASK, masked, parse_notify, require_apprise
from fusee.model.declarations.tasks import COMMAND, TaskSpec
from fusee.model.environment import of_commands
from fusee.model.jobs.lanes import ALERTS_QUEUE
from fusee.model.jobs.outcome import Claim
from fusee.node.keeper import direct
from fusee.store import catalog, incidents
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import live_nodes
from fusee.timing import moments

_PATIENCE = 60
_UNTRUSTED = "only the database names it; to trust it, pass --allow-stored-commands"


class Delivery(NamedTuple):
    target: str  # Its secrets are masked.
    error: str | None


class _Recipients:
    """The app's alert targets, and the tasks that some of them name."""

    def __init__(self, target: Target) -> None:
        self._target = target
        declared = target.declarations
        self._tasks = {task.name: task for task in declared.tasks}
        self.trusted = list(map(Recipient, declared.notify))
        for name, options in declared.schedules:
            self.trusted += [Recipient.of(address, name) for address in options.get("notify", ())]
        self.everyone = list(self.trusted)
        self.of_app: list[Recipient] = []

    def read_stored(self, db: Session, app: str, *, allow_stored: bool) -> None:
        routes = Routes(db, app, self._target.declarations)
        self.everyone += routes.everyone
        self.of_app = routes.default
        if allow_stored or db.dialect.is_private():
            self._tasks = {task.name: task for task in catalog.stored(db, app)} | self._tasks
            self.trusted += routes.everyone

    def require_any(self) -> None:
        if not self.everyone:
            raise UsageError("No alert target is set; give the app or a schedule `notify`.")

    def deliver(self, targets: Sequence[Recipient], alert: dict[str, Any]) -> Iterator[Delivery]:
        for one in dict.fromkeys(targets):
            try:
                is_trusted = one in self.trusted
                error = _send(self._target, self._tasks, one, alert) if is_trusted else _UNTRUSTED
            except FuseeError as refusal:
                error = str(refusal)
            yield Delivery(masked(one.address), error)


def send_tests(
    target: Target, given: Sequence[str] = (), *, allow_stored: bool = False
) -> Iterator[Delivery]:
    recipients = _Recipients(target)
    with contextlib.closing(target.database()) as database:
        try:
            database.read(
                lambda db: recipients.read_stored(db, database.app, allow_stored=allow_stored)
            )
        except DatabaseError:
            if not (recipients.everyone or given):
                raise
    if given:
        addresses = parse_notify(given, "The list of targets")
        recipients.everyone = recipients.trusted = list(map(Recipient, addresses))
    recipients.require_any()
    alert = Alert(kinds.TEST, "", "a test alert", "If you can read this, alerts get through.")
    yield from recipients.deliver(recipients.everyone, alert.to_data(database.app, moments.now()))


def alert_if_no_node(target: Target, database: Database, *, allow_stored: bool) -> list[Delivery]:
    """Sends the alert that no node can, once for each outage. The next node sends the recovery."""
    recipients = _Recipients(target)
    database.read(lambda db: recipients.read_stored(db, database.app, allow_stored=allow_stored))
    recipients.require_any()
    if not database.read(lambda db: _has_outage(db, database)):
        return []
    # The incident is opened first, so that timers on several machines send one alert between them.
    incident = database.change(lambda change: incidents.report(change, kinds.NO_NODE, ""))
    if incident is None:
        return []
    message = "No job starts and no schedule fires. `fusee health` says more."
    alert = announce.as_sent(Alert(kinds.NO_NODE, "", "no node is at work", message), incident)
    deliveries: list[Delivery] = []
    try:
        data = alert.to_data(database.app, incident.opened)
        deliveries.extend(recipients.deliver(recipients.of_app or recipients.everyone, data))
    finally:
        if all(delivery.error for delivery in deliveries):
            database.change(lambda change: incidents.retract(change, incident))
    return deliveries


def _has_outage(db: Session, database: Database) -> bool:
    """Whether no node has taken a turn for longer than a restart needs."""
    live = nodes.read_live(db, database)
    if live.working:
        return False
    last_sign_of_life = max(live.last_turn, live_nodes.last_departure(db, database.app))
    return live.now - last_sign_of_life >= checks.GRACE * moments.SECOND


def _send(
    target: Target, tasks: dict[str, TaskSpec], to: Recipient, alert: dict[str, Any]
) -> str | None:
    require_apprise([to.address])
    name = to.address.removeprefix(TASK)
    if name == to.address:
        command = tasks[to.schedule].options if to.schedule in tasks else {}
        smtp = {outbox.SMTP: target.declarations.mail.smtp}
        task = outbox.with_variables(outbox.delivery_task(ALERT, to, command), smtp)
    elif name in tasks:
        task = tasks[name]
    else:
        return f"there is no such task here; name its app with -A.{suggest(name, list(tasks))}"
    [task] = of_commands.with_app_variables([task], target.declarations)
    return _run(task, alert) if task.kind == COMMAND else _call(target, name, alert)


def _run(task: TaskSpec, alert: dict[str, Any]) -> str | None:
    args = catalog.canonical(alert)
    claim = Claim(0, task.name, args, size=len(args), attempt=1, due=0, queue=ALERTS_QUEUE)
    return direct.run(claim, task.options, patience=_PATIENCE).error


def _call(target: Target, name: str, alert: dict[str, Any]) -> str | None:
    handler = target.registry.handlers[name] if target.registry else None
    assert handler and handler.function
    try:
        args, kwargs = handler.signature.decode(catalog.canonical([alert]))
        if inspect.iscoroutine(value := handler.function(*args, **kwargs)):
            asyncio.run(value)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
