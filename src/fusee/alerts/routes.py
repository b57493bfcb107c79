"""Who is told about what, and which of those addresses a node will contact."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from fusee.alerts import kinds, outbox
from fusee.alerts.outbox import Recipient
from fusee.errors import UsageError
from fusee.model.declarations import targets
from fusee.model.declarations.tasks import Declarations, TaskSpec
from fusee.model.schedules.plans import is_loop
from fusee.store import catalog
from fusee.store.db.dialects.base import Session
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.system.mail import NO_SENDMAIL, find_sendmail

# These find the few schedules that set any of the options, without decoding all the others.
_MENTIONS = " OR ".join(
    f"{column} LIKE ?" for column in ("declared", "edits") for _ in targets.OPTIONS
)
_PATTERNS = [f'%"{option}":%' for option in targets.OPTIONS] * 2


class Routes:
    def __init__(self, db: Session, app: str, declared: Declarations) -> None:
        self._declared = declared
        stored = db.value("SELECT notify FROM fusee_app WHERE app = ?", app)
        self.default = _notify(
            "", {"notify": declared.notify or msgspec.json.decode(stored or "[]")}
        )
        rest = f"WHERE app = ? AND retired = 0 AND ({_MENTIONS})"
        self.rows = {row.name: row for row in schedule_rows.select(db, rest, app, *_PATTERNS)}
        self.options = {name: row.plan.options for name, row in self.rows.items()}
        self.everyone = list(self.default)
        for name, options in self.options.items():
            self.everyone += _notify(name, options)

    @property
    def is_empty(self) -> bool:
        return not (self.default or self.rows)

    def targets_of_alert(self, kind: str, subject: str) -> list[Recipient]:
        if kind in kinds.OF_WHOLE_APP:
            return self.default or self.everyone
        return self.targets(subject)

    def targets(self, subject: str) -> list[Recipient]:
        """A schedule's list replaces the app's. A poll's covers its items.

        The app's plain mail is meant for every alert, and only an empty list silences it.
        """
        options = self.options.get(subject)
        if options is None:
            subject = subject.removesuffix(".item")
            poll = self.options.get(subject, {})
            options = poll if is_loop(poll) else {}
        if "notify" not in options:
            return self.default
        own = _notify(subject, options)
        return own and own + [one for one in self.default if targets.is_plain_mail(one.address)]

    def delivery_tasks(self, db: Session, app: str, *, trusted: bool) -> list[TaskSpec]:
        """An address that only the database names is trusted as far as a stored command is."""
        declared = self._declared
        plans = [(schedule.name, schedule.options) for schedule in declared.schedules]
        commands = list(declared.tasks)
        if trusted and self.rows:
            plans += self.options.items()
            commands = [*catalog.stored(db, app), *commands]
        by_name = {task.name: task.options for task in commands}
        of_app = [one.address for one in self.default] if trusted else declared.notify
        found = list(_delivery_tasks("", {"notify": of_app}, {}))
        for name, options in plans:
            found += _delivery_tasks(name, options, by_name.get(name, {}))
        smtp = {outbox.SMTP: declared.mail.smtp}
        return list({task.name: outbox.with_variables(task, smtp) for task in found}.values())

    def warnings(self, db: Session, app: str, tasks: list[TaskSpec]) -> Iterator[str]:
        known, mail = {task.name for task in tasks}, self._declared.mail
        can_mail = mail.smtp or find_sendmail()
        for name, options in self.options.items():
            is_trusted = all(task.name in known for task in _delivery_tasks(name, options, {}))
            if not is_trusted and _is_set_by_operator(self.rows[name]):
                yield (
                    f"not sending the alerts, pings or mail of {name} to an address that only the "
                    "database names. If you trust all who can write it, pass "
                    "--allow-stored-commands."
                )
            elif options.get("mailto") and not can_mail:
                yield f"output cannot be mailed: {NO_SENDMAIL}"
            if options.keys() & {"overdue", "alert_after"} and not self.targets(name):
                yield f"the alerts of {name} go nowhere; give it or its app `notify`."
        addresses = [recipient.address for recipient in self.everyone]
        if not can_mail and (mail.report_mail or any(map(targets.is_plain_mail, addresses))):
            yield f"alerts and reports cannot be mailed: {NO_SENDMAIL}"
        for target in addresses:
            name = target.removeprefix(targets.TASK)
            if name != target and not catalog.find(db, app, name):
                yield f"alerts go to the task {name}, which nobody has declared."
        try:
            targets.require_apprise(addresses)
        except UsageError as error:
            yield str(error)


def _is_set_by_operator(row: ScheduleRow) -> bool:
    return row.origin != catalog.DECLARED or row.edits is not None


def _notify(schedule: str, options: Mapping[str, Any]) -> list[Recipient]:
    return [Recipient.of(address, schedule) for address in options.get("notify", ())]


def _delivery_tasks(
    schedule: str, options: Mapping[str, Any], command: Mapping[str, Any]
) -> Iterator[TaskSpec]:
    for target in _notify(schedule, options):
        if not target.address.startswith(targets.TASK):
            yield outbox.delivery_task(targets.ALERT, target, command)
    if url := options.get("ping"):
        yield outbox.delivery_task(targets.PING, Recipient.of(url, schedule), command)
    if recipients := options.get("mailto"):
        yield outbox.delivery_task(targets.MAIL, Recipient(recipients, schedule), command)
