"""What each schedule and task has done in a period, with the trouble first."""

from datetime import datetime
from typing import NamedTuple

from fusee.admin.explain import health, standstill
from fusee.admin.listings import jobs, schedules
from fusee.admin.listings.records import Record, iso
from fusee.errors import NotFound
from fusee.model import states
from fusee.model.declarations.tasks import Declarations
from fusee.model.nodes.hosts import check_host
from fusee.model.schedules.due import CONDITION, SKIP_EVENTS
from fusee.model.text.cleaning import counted, first_line
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import report_queries
from fusee.store.queries.report_queries import Activity, Retrying
from fusee.timing.moments import SECOND, to_micros
from fusee.timing.since import Since, start_of

DEFAULT_PERIOD = "24h"
_BAD_STATUSES = ("ERROR", "LOST")


class _Period(NamedTuple):
    start: int
    end: int
    activity: dict[str, Activity]
    retrying: dict[str, Retrying]
    skips: dict[str, int]
    misses: dict[str, int]  # the skips that its own condition did not ask for
    undelivered: int
    pruned_until: int


def make(
    database: Database, since: Since, *, until: datetime | None = None, host: str | None = None
) -> Record:
    """`problems`, `held_up` and each `status` are of now. With `host`, only what ran there."""
    host = None if host is None else check_host(host, "host")

    def read(db: Session) -> _Period:
        app, now = database.app, db.now()
        start, end = start_of(since, now), to_micros(until) if until else now + 1
        return _Period(
            start,
            end,
            report_queries.activity(db, app, start, end, host),
            report_queries.retrying(db, app, host),
            report_queries.skips(db, app, SKIP_EVENTS, start, end),
            report_queries.skips(db, app, set(SKIP_EVENTS) - {CONDITION}, start, end),
            report_queries.undelivered(db, app, start, end),
            report_queries.pruned_until(db, app),
        )

    period = database.read(read)
    known = schedules.listed(database, most_data=0)
    known += schedules.manual(database, Declarations([], [], []))
    by_name = {one["name"]: one for one in known}
    names = {*period.activity, *period.retrying}
    if host is None:
        names |= {*by_name, *period.skips}
    else:
        names |= {name for name, one in by_name.items() if one["hosts"] == [host]}
    rows = [_row(database, name, period, by_name.get(name)) for name in names]
    rows.sort(key=lambda row: (not row["trouble"], -row["failed"], -row["skipped"], row["name"]))
    found = health.check(database)
    problems = [problem.reason for problem in found.problems]
    if period.undelivered:
        problems.append(f"{period.undelivered:,} of the alerts, pings and mails did not arrive")
    return {
        "since": iso(period.start),
        "until": iso(period.end),
        "pruned_until": iso(period.pruned_until) if period.pruned_until > period.start else None,
        "problems": problems,
        "held_up": [one.text for one in standstill.listed(database)],
        "tasks": rows,
    }


def _row(database: Database, name: str, period: _Period, schedule: Record | None) -> Record:
    activity = period.activity.get(name, Activity())
    done, failed, cancelled = (activity.by_state[state] for state in states.FINISHED)
    status, skipped = schedule and schedule["status"], period.skips.get(name, 0)
    reason = schedule and schedule["reason"]
    if activity.last_failure and status not in _BAD_STATUSES:
        reason = _failure(database, activity.last_failure) or reason
    retrying = period.retrying.get(name)
    if retrying and not activity.last_failure and status not in _BAD_STATUSES:
        latest = _failure(database, retrying.latest)
        reason = f"{counted(retrying.jobs, 'job')} being retried" + (
            f"; {latest}" if latest else ""
        )
    return {
        "name": name,
        "status": status,
        "trouble": bool(failed or retrying or period.misses.get(name) or status in _BAD_STATUSES),
        "runs": done + failed + cancelled,
        "failed": failed,
        "cancelled": cancelled,
        "retries": activity.retries,
        "skipped": skipped,
        "mean_seconds": activity.total_time / activity.timed / SECOND if activity.timed else None,
        "longest_seconds": activity.longest / SECOND if activity.timed else None,
        "hosts": sorted(activity.hosts),
        "last_failure": activity.last_failure,
        "reason": reason,
    }


def _failure(database: Database, job: int) -> str | None:
    try:
        return f"job {job} failed: {first_line(jobs.summary(database, job)['error'])}"
    except NotFound:  # It has just been pruned.
        return None
