"""Counts jobs by queue and by node. Finished jobs are never counted, only read from tallies."""

from collections import Counter
from math import inf
from typing import NamedTuple

import msgspec

from fusee.model import states
from fusee.model.declarations.tasks import TaskSpec
from fusee.model.jobs.lanes import LANE_FACTS, Lane, LaneKind, encode_placement
from fusee.model.nodes.hosts import Placement
from fusee.store import tallies
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import WAITS_FOR_RESOURCE, in_state
from fusee.store.queries.ready_lanes import READY_ROWS
from fusee.store.tallies import MINUTE, TOTAL, Tally

_BY_STATE = "FROM fusee_job INDEXED BY fusee_job_due WHERE"
_HAS_BEEN_HELD = (
    "(gate IS NOT NULL AND schedule IS NULL) "
    "OR EXISTS (SELECT 1 FROM fusee_waiter WHERE job = id) "
    "OR EXISTS (SELECT 1 FROM fusee_order WHERE job = id)"
)
_PRIORITIES = 5000  # whose first jobs are read


class Backlog(NamedTuple):
    """The ready jobs of one lane."""

    lane: Lane
    jobs: int
    first: int  # a job at its front
    since: int | None  # the earliest due time among the first jobs of each priority
    was_gated: bool  # that job was under a limit, a rate or an order, and so has waited on purpose


class Place(NamedTuple):
    """Where an unfinished job stands."""

    lane: Lane
    place: int
    options: str | None
    gate: int | None
    limit_key: int | None
    unique_key: str | None
    failures: int
    suspect: int
    expires: int | None
    stop: str | None


def place_of(db: Session, job: int) -> Place | None:
    sql = f"SELECT {LANE_FACTS}, {', '.join(Place._fields[1:])} FROM fusee_job WHERE id = ?"
    rows = db.query(sql, job)
    return Place(Lane.of_row(*rows[0][:5]), *rows[0][5:]) if rows else None


def ahead_of(db: Session, app: str, job: int, own: Place) -> int:
    sql = f"SELECT count(*) {READY_ROWS} AND lane_key = ? AND (place < ? OR (place = ? AND id < ?))"
    return int(db.value(sql, app, own.lane.key, own.place, own.place, job))


class GateHolder(NamedTuple):
    job: int
    state: int
    since: int


def gate_holders(db: Session, gate: int, limit: int) -> list[GateHolder]:
    """The jobs that have a place at a gate."""
    at_gate = (
        "SELECT id, state, COALESCE(started, created) FROM fusee_job INDEXED BY fusee_job_gate "
        "WHERE gate = ?"
    )
    rows = db.query(f"{at_gate} AND state <= {states.RUNNING} LIMIT ?", gate, limit)
    for_resources = db.query(f"{at_gate} AND {WAITS_FOR_RESOURCE} LIMIT ?", gate, limit)
    return [GateHolder(*row) for row in (*rows, *for_resources)]


def named_by_tasks(db: Session, app: str) -> set[str]:
    specs = db.column("SELECT spec FROM fusee_task WHERE app = ? AND spec LIKE ?", app, '%"queue"%')
    return {msgspec.json.decode(s, type=TaskSpec).options.get("queue", "default") for s in specs}


def running_by_node(db: Session, app: str) -> dict[int, int]:
    sql = (
        f"SELECT owner, count(*) {_BY_STATE} {in_state(states.RUNNING)} AND app = ? GROUP BY owner"
    )
    return dict(db.query(sql, app))


class RunningJob(NamedTuple):
    id: int
    task: str
    node: int
    started: int


def running_jobs(db: Session, app: str) -> list[RunningJob]:
    """Oldest first, and without the deliveries of alerts, which maintenance does not hold."""
    rows = db.query(
        f"SELECT id, task, owner, started {_BY_STATE} {in_state(states.RUNNING)} AND app = ? "
        f"AND lane_kind <> {LaneKind.ALERTS:d}",
        app,
    )
    return sorted(map(RunningJob._make, rows), key=lambda job: (job.started, job.id))


def placed_on(db: Session, app: str, placements: list[Placement]) -> list[int]:
    """The unfinished jobs that have one of these as their `hosts`. It reads all unfinished jobs."""
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE app = ? AND hosts = ?"
    return [job for one in placements for job in db.column(sql, app, encode_placement(one))]


def backlogs(db: Session, app: str) -> list[Backlog]:
    """It reads the index, and one row for each lane and priority."""
    groups = db.query(
        f"SELECT lane_key, count(*), min(id) {READY_ROWS} GROUP BY lane_key, place", app
    )
    first_of_lane = {key: first for key, _, first in reversed(groups)}
    wanted = {*first_of_lane.values(), *(first for _, _, first in groups[:_PRIORITIES])}
    rows = db.query(
        f"SELECT id, COALESCE(due, created), {_HAS_BEEN_HELD}, {LANE_FACTS} "
        "FROM fusee_job NOT INDEXED WHERE id IN ?",
        list(wanted),
    )
    fronts = {}
    for job, due, was_gated, *facts in rows:
        # Until it is admitted, a row that another program put into SQLite may hold anything.
        since = due if isinstance(due, int) else None
        fronts[job] = Backlog(Lane.of_row(*facts), 0, job, since, bool(was_gated))
    counts: Counter[int] = Counter()
    oldest: dict[int, Backlog] = {}
    for key, count, first in groups:
        counts[key] += count
        front = fronts.get(first)
        if front and (key not in oldest or (front.since or inf) < (oldest[key].since or inf)):
            oldest[key] = front
    return [backlog._replace(jobs=counts[key]) for key, backlog in oldest.items()]


def ready_by_queue(db: Session, app: str, lane: Lane) -> list[tuple[str | None, int]]:
    """For a lane of jobs that await admission, which has no queue of its own."""
    sql = f"SELECT queue, count(*) {READY_ROWS} AND lane_key = ? GROUP BY queue"
    return db.query(sql, app, lane.key)


def unready(db: Session, app: str) -> list[tuple[str | None, int, int]]:
    """Queue, state and count of the unfinished jobs that are not ready."""
    return [
        (queue, state, count)
        for state in (states.RUNNING, *states.WAITING)
        for queue, count in db.query(
            f"SELECT queue, count(*) {_BY_STATE} {in_state(state)} AND app = ? GROUP BY queue", app
        )
    ]


def recent(db: Session, app: str, since: int) -> dict[str, Tally]:
    """By queue, from the start of the minute that `since` lies in."""
    return tallies.read(db, app, "name", "minute >= ?", max(TOTAL + 1, since // MINUTE))


def totals(db: Session, app: str) -> dict[str, Tally]:
    """By task, since the database was made."""
    return tallies.read(db, app, "name", f"minute = {TOTAL}")
