"""Reads, begins and ends maintenance. What it means is in model/nodes/maintenance.py."""

from datetime import datetime

from fusee.errors import UsageError
from fusee.model.jobs.raises import Snooze
from fusee.model.nodes.hosts import EVERY_HOST, Host
from fusee.model.nodes.maintenance import OPEN_END, Maintenance, Period
from fusee.store.db.dialects.base import Session
from fusee.store.hosts import known_hosts
from fusee.store.jobs.change import Change
from fusee.timing.durations import Duration, format_duration
from fusee.timing.moments import SECOND


def read(db: Session, app: str, now: int) -> Maintenance:
    rows = db.query("SELECT host, began, ends, closed FROM fusee_maintenance WHERE app = ?", app)
    known = known_hosts.listed(db, app) if rows else {}
    periods = {
        known[name].host if name in known else Host(name): Period(began, ends, bool(closed))
        for name, began, ends, closed in rows
    }
    return Maintenance(now, periods)


def begin(change: Change, host: str | None, until: Duration | datetime | None) -> Period:
    """On one host, or with None on all. If it is on already, only its end changes."""
    db, app, now = change.db, change.app, change.now
    name = EVERY_HOST if host is None else known_hosts.named(db, app, host).name
    ends = None if until is None else Snooze(until).time(now)
    if ends is not None and ends <= now:
        raise UsageError("The maintenance would be over at once; give an end in the future.")
    under_way = read(db, app, now).current.get(name)
    period = Period(under_way.began if under_way else now, min(ends or OPEN_END, OPEN_END))
    _save(change, name, period)
    length = f", for {format_duration(round((ends - now) / SECOND))}" if ends else ""
    change.note("", "paused", f"maintenance began on {_in_words(name)}{length}")
    change.signals = True
    return period


def end(change: Change, host: str | None) -> bool:
    """On one host, or with None wherever it is on. Says whether it was on."""
    db, app, now = change.db, change.app, change.now
    names = list(read(db, app, now).current)
    if host is not None:
        name = known_hosts.named(db, app, host).name
        if EVERY_HOST in names:
            raise UsageError(
                f"Every host is in maintenance, so that of {name} cannot end by itself. End it "
                "everywhere with `fusee resume --all`."
            )
        names = [name] if name in names else []
    if names:
        # The rows stay, since the time in maintenance does not count against `overdue`.
        sql = "UPDATE fusee_maintenance SET ends = ?, closed = 1 WHERE app = ? AND host IN ?"
        db.execute(sql, now, app, names)
        change.note("", "resumed", f"maintenance ended on {', '.join(map(_in_words, names))}")
        change.signals = True
    return bool(names)


def close_expired(change: Change) -> None:
    sql = "UPDATE fusee_maintenance SET closed = 1 WHERE app = ? AND closed = 0 AND ends <= ?"
    if change.db.execute(sql, change.app, change.now):
        change.note("", "resumed", "maintenance has come to the end of its time")
        change.signals = True


def rewind(change: Change, future: int) -> None:
    """A period that seems to have begun after `future` lasts its own length at most."""
    db, app, now = change.db, change.app, change.now
    db.execute(
        "DELETE FROM fusee_maintenance WHERE app = ? AND began > ? AND closed = 1", app, future
    )
    for host, period in read(db, app, now).periods.items():
        if period.began > future:
            ends = OPEN_END if period.ends == OPEN_END else now + period.ends - period.began
            _save(change, host.name, Period(now, ends))
            change.signals = True


def _save(change: Change, host: str, period: Period) -> None:
    row = (change.app, host, period.began, period.ends, 0)
    change.db.upsert("fusee_maintenance", ["app", "host", "began", "ends", "closed"], [row])


def _in_words(host: str) -> str:
    return "every host" if host == EVERY_HOST else host


def hand_over(change: Change, old: str, new: str | None) -> None:
    """A host that is renamed stays in maintenance. With None, it has gone."""
    db, app = change.db, change.app
    if new and (period := read(db, app, change.now).current.get(old)):
        _save(change, new, period)
    db.execute("DELETE FROM fusee_maintenance WHERE app = ? AND host = ?", app, old)
    change.signals = True
