"""Makes and mails the daily report: `python -m fusee.cli.daily_report`.

It is the process of a job, so that a long history holds up no node. As for any delivery, the
addresses come from the node, in the environment.
"""

import contextlib
import os
import sys
from datetime import datetime

import msgspec

from fusee.admin.explain import report
from fusee.alerts import deliver, mailing
from fusee.alerts.daily_report import APP, DATABASE
from fusee.alerts.outbox import subject_line
from fusee.cli import report_text, tables
from fusee.store.database import Database

_MOST_ROWS = 1000


class Period(msgspec.Struct):
    since: datetime
    until: datetime


def send_report(to: str, period: Period) -> None:
    database = Database(os.environ.pop(DATABASE), os.environ[APP], create=False)
    with contextlib.closing(database):
        found = report.make(database, period.since, until=period.until)
    rows = found["tasks"]
    parts = [report_text.heading(found)]
    if rows:
        parts.append(tables.plain_table(rows[:_MOST_ROWS], report_text.COLUMNS))
    if rows[_MOST_ROWS:]:
        parts.append(f"These are {_MOST_ROWS:,} of {len(rows):,} rows; `fusee report` lists all.")
    subject = subject_line(database.app, f"daily report: {report_text.summary(found)}")
    mailing.send(to, subject, "\n\n".join(parts))


if __name__ == "__main__":
    sys.exit(deliver.run(send_report, Period))
