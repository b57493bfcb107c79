"""Whether an app's work is getting done and, if it is not, why."""

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from fusee.alerts.couriers import is_courier
from fusee.errors import DatabaseError
from fusee.node.cluster.membership import is_gone
from fusee.store import catalog, fleet, nodes
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import queue_queries
from fusee.store.schedules import overdue, schedule_rows
from fusee.system.processes import identity
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

MAX_WAIT = 300.0
_LATE = 60 * SECOND  # past its time, with no job made and no skip recorded
_CLAIM_TIME = 30 * SECOND  # for a node that knows a task to take a job that another passed over
_LARGE_WAL = 256 << 20


class Problem(NamedTuple):
    kind: str  # database, no node, stuck, halted, overdue, late, waiting or unknown task
    subject: str
    reason: str


class Health(NamedTuple):
    problems: list[Problem]
    notes: list[str]  # worth knowing, though nothing is wrong yet

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_data(self) -> dict[str, Any]:
        problems = [problem._asdict() for problem in self.problems]
        return {"ok": self.ok, "problems": problems, "notes": self.notes}


def check(database: Database, max_wait: float = MAX_WAIT, local: bool = False) -> Health:
    """`local` asks only whether a node on this machine is at work, as a liveness probe should."""

    def look(db: Session) -> list[Problem]:
        found = list(_nodes(database, db, local))
        if not local:
            found += _schedules(db, database.app)
            found += _jobs(database, db, max_wait)
        return found

    try:
        return Health(database.read(look), list(_notes(database)))
    except DatabaseError as error:
        return Health([Problem("database", database.shown, str(error))], [])


def _ago(now: int, moment: int) -> str:
    return format_duration((now - moment) // SECOND)


def _nodes(database: Database, db: Session, local: bool) -> Iterator[Problem]:
    """A node renews its row in the loop that fires and claims, so a fresh row proves both."""
    now = db.now()
    alive = [
        owner
        for owner in nodes.listed(db, database.app)
        if not is_gone(database, owner)
        and (not local or json.loads(owner.info).get("space") == identity.pid_space())
    ]
    if not alive:
        where = " on this machine" * local
        yield Problem("no node", "", f"no node is alive{where}; start one with `fusee run`")
    for owner in alive:
        if owner.expires < now:
            reason = f"{owner} is stuck or gone: its last turn was {_ago(now, owner.renewed)} ago"
            yield Problem("stuck", str(owner.id), reason)


def _schedules(db: Session, app: str) -> Iterator[Problem]:
    now = db.now()
    rest = (
        "WHERE app = ? AND retired = 0 AND switch = 'on' "
        "AND (halted > 0 OR next_run < ? OR declared LIKE ? OR edits LIKE ?) ORDER BY name"
    )
    for row in schedule_rows.select(db, rest, app, now - _LATE, '%"overdue"%', '%"overdue"%'):
        name = row.name
        if row.halted:
            yield Problem("halted", name, f"schedule {name} is halted: {row.reason}")
        elif '"overdue"' in row.declared + (row.edits or "") and (
            (overdue.overdue_at(row) or now) < now
        ):
            yield Problem("overdue", name, f"schedule {name} is overdue: {overdue.explain(row)}")
        elif row.next_run and row.next_run + _LATE < now:
            reason = f"schedule {name} was due {_ago(now, row.next_run)} ago, and no node fired it"
            yield Problem("late", name, reason)


def _jobs(database: Database, db: Session, max_wait: float) -> Iterator[Problem]:
    app = database.app
    now, paused = db.now(), fleet.paused_since(db, app)
    known = fleet.declared(db, app).all()
    infos = [json.loads(one.info) for one in nodes.listed(db, app) if not is_gone(database, one)]
    for lane, jobs, _, since, held in queue_queries.backlogs(db, app):
        queue, task = lane.queue, lane.task or ""
        task = "" if task in known else task  # in a rolling deploy, one node knows it and is busy
        served = any(not queue or not n.get("queues") or queue in n["queues"] for n in infos)
        # A gate may have let it through only just now, and nothing records when.
        oldest = now if since is None or (held and served and not task) else since
        if queue in paused or is_courier(task):  # alerts to an old address just expire
            continue
        count = "1 job" if jobs == 1 else f"{jobs:,} jobs"
        if task and (oldest + _CLAIM_TIME < now or not catalog.find(db, app, task)):
            reason = f"no node knows the task {task}, which has {count} waiting"
            yield Problem("unknown task", task, reason)
        elif now - oldest > max_wait * SECOND:
            queue = queue or "default"
            reason = f"queue {queue} has {count} ready, the oldest for {_ago(now, oldest)}"
            yield Problem("waiting", queue, reason)


def _notes(database: Database) -> Iterator[str]:
    if database.dialect.is_server:
        return
    import sqlite3

    version = sqlite3.sqlite_version_info
    backported = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    if version < (3, 51, 3) and not backported:
        yield (
            f"SQLite {sqlite3.sqlite_version} has a rare race between checkpoints and commits. "
            "Fusee's own writes avoid it; if other programs write this file, use 3.51.3 or later."
        )
    wal = os.path.realpath(database.address) + "-wal"
    if os.path.exists(wal) and (size := os.path.getsize(wal)) > _LARGE_WAL:
        yield f"{wal} has grown to {size >> 20:,} MB: some program is holding a read open."
