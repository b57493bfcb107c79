"""Enqueues the mail with the daily report. The app's row makes it once, over all nodes."""

import sys
from typing import TYPE_CHECKING

from fusee.alerts import outbox
from fusee.alerts.checks import NEVER, Result
from fusee.alerts.outbox import Recipient
from fusee.model.declarations.mail import DEFAULT_REPORT_TIME, MailSettings
from fusee.model.declarations.targets import REPORT
from fusee.model.declarations.tasks import TaskSpec
from fusee.model.schedules.plans import daily_at
from fusee.node.cluster.membership import Membership
from fusee.store import reports
from fusee.store.jobs.change import Change
from fusee.timing.moments import DAY, SECOND, from_micros

if TYPE_CHECKING:
    from fusee.timing.rule import Rule

DATABASE, APP = "FUSEE_REPORT_DB", "FUSEE_REPORT_APP"
# Nodes whose zones or settings differ must not each send one. A clock change shortens a day.
_SHORTEST_DAY = DAY - 2 * 3600 * SECOND
_LONGEST_PERIOD = 7 * DAY
_LONGEST_WAIT = 60.0  # seconds, so that a step of the clock is noticed


class DailyReport:
    def __init__(self, member: Membership) -> None:
        self._member = member
        self._task: TaskSpec | None = None
        self._rule: Rule | None = None

    def learn(self, mail: MailSettings) -> list[TaskSpec]:
        """Returns the task that makes and sends the report, if the app wants one."""
        self._task = self._rule = None
        if not mail.report_mail:
            return []
        self._rule = daily_at(mail.report_at or DEFAULT_REPORT_TIME, mail.timezone or None)
        database = self._member.database
        variables = {DATABASE: database.address, APP: database.app, outbox.SMTP: mail.smtp}
        if mail.timezone:
            variables["TZ"] = mail.timezone
        task = outbox.delivery_task(REPORT, Recipient(mail.report_mail), {})
        self._task = outbox.with_variables(task, variables)
        # The report is made by the code of `fusee report`, which a node never imports.
        self._task.options["command"] = [sys.executable, "-P", "-m", "fusee.cli.daily_report"]
        return [self._task]

    def run(self) -> Result:
        task, rule, database = self._task, self._rule, self._member.database
        if task is None or rule is None:
            return Result(NEVER)
        now, reported = database.read(lambda db: (db.now(), reports.until(db, database.app)))
        _, [due] = rule.missed(rule.next_micros(now - 2 * DAY) or now, now, keep=1)
        # After a step back of the clock, the last report may lie in the future.
        is_due = reported <= due - _SHORTEST_DAY or reported > now + DAY
        if is_due:
            self._member.change_and_log(lambda change: _enqueue(change, task, reported, due))
        wait = ((rule.next_micros(now) or now) - now) / SECOND
        return Result(min(wait, _LONGEST_WAIT), has_written=is_due)


def _enqueue(change: Change, task: TaskSpec, reported: int, due: int) -> None:
    """The first time, it only notes where the first report is to begin."""
    if reports.advance(change.db, change.app, reported, due) and 0 < reported < due:
        since = max(reported, due - _LONGEST_PERIOD)
        outbox.enqueue(change, task.name, {"since": from_micros(since), "until": from_micros(due)})
