"""Queues as records, and pausing them."""

from collections import defaultdict

from fusee.admin.listings.records import Record, iso, text_of
from fusee.model import options as opts
from fusee.model import states
from fusee.model.jobs.lanes import LaneKind
from fusee.store import fleet
from fusee.store.catalog import Catalog
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import control
from fusee.store.queries import queue_queries
from fusee.store.queries.queue_queries import Backlog
from fusee.store.tallies import MINUTE

_DEFAULT: str = opts.default("queue")
_EMPTY: Record = {
    "paused": False,
    **dict.fromkeys(("ready", "running", "scheduled", "blocked"), 0),
    "waiting_since": None,  # when the job at the front of it was due
    "unknown_tasks": (),  # of ready jobs, which some node has met and could not run
    "done_last_hour": 0,
    "failed_last_hour": 0,
}


def listed(database: Database) -> list[Record]:
    """Those that are paused, hold an unfinished job, or have finished one in the last hour."""
    found = database.read(lambda db: read_by_name(db, database.app))
    return [
        {
            "name": name,
            **queue,
            "waiting_since": iso(queue["waiting_since"]),
            "unknown_tasks": sorted({*queue["unknown_tasks"]}),
        }
        for name, queue in sorted(found.items())
    ]


def read_by_name(db: Session, app: str) -> dict[str, Record]:
    """By name, with the store's own times. Any other name gives an empty queue."""
    queues: dict[str, Record] = defaultdict(_EMPTY.copy)
    for backlog in queue_queries.backlogs(db, app):
        lane = backlog.lane
        counts: list[tuple[str | None, int]] = [(lane.queue, backlog.jobs)]
        if lane.kind is LaneKind.NEW:
            counts = queue_queries.ready_by_queue(db, app, lane)
        for name, count in counts:
            queue = queues[text_of(name) or _DEFAULT]
            queue["ready"] += count
            times = filter(None, (queue["waiting_since"], backlog.since))
            queue["waiting_since"] = min(times, default=None)
            if lane.task is not None and not lane.refused_by and not _is_fair(db, app, backlog):
                queue["unknown_tasks"] += (lane.task,)
    for name, state, count in queue_queries.unready(db, app):
        queues[text_of(name) or _DEFAULT][states.NAMES[state]] += count
    for name, tally in queue_queries.recent(db, app, db.now() - 60 * MINUTE).items():
        queues[name] |= {"done_last_hour": tally.done, "failed_last_hour": tally.failed}
    for name in fleet.paused_since(db, app):
        queues[name]["paused"] = True
    return queues


def _is_fair(db: Session, app: str, backlog: Backlog) -> bool:
    """Such jobs stand in a lane that names their task although nodes know it."""
    place = queue_queries.place_of(db, backlog.first)
    options = place and place.options
    return Catalog(app).terms(db, backlog.lane.task or "", options or None).flow.is_fair


def names(database: Database) -> list[str]:
    """Those that are listed, and those that tasks name."""
    named = database.read(lambda db: queue_queries.named_by_tasks(db, database.app))
    return sorted({_DEFAULT, *named, *(queue["name"] for queue in listed(database))})


def paused(database: Database) -> list[str]:
    return sorted(database.read(lambda db: fleet.paused_since(db, database.app)))


def pause(database: Database, queue: str) -> None:
    """Its running jobs finish, and no other starts."""
    database.change(lambda change: control.set_paused(change, queue, True))


def resume(database: Database, queue: str) -> None:
    database.change(lambda change: control.set_paused(change, queue, False))
