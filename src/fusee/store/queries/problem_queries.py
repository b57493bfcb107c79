"""The reads behind problems.py and `fusee why`. All but one cost the same at any queue length."""

from collections import defaultdict
from typing import NamedTuple

from fusee.model import states
from fusee.model.jobs.lanes import Lane, LaneKind, decode_placement
from fusee.model.nodes.hosts import Placement
from fusee.model.schedules.plans import ON
from fusee.model.states import WaitReason
from fusee.store.catalog import STORED
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import WAITS_FOR_RESOURCE, in_state
from fusee.store.queries.ready_lanes import READY_ROWS

_SAMPLE = 1000  # jobs
_ERROR_LENGTH = 1500
# A job that awaits admission may hold anything, and an alert about an alert would never end.
_ORDINARY_JOB = f"lane_kind NOT IN ({LaneKind.NEW:d}, {LaneKind.ALERTS:d})"


class WaitingJob(NamedTuple):
    id: int
    task: str
    due: int


class FailedJob(NamedTuple):
    id: int
    task: str
    failures: int
    error: str


class HeldJob(NamedTuple):
    """Its attempt is over, but something that the attempt started has not ended."""

    id: int
    task: str
    owner: int
    since: int
    by: str


class RateUse(NamedTuple):
    starts: int
    first_expiry: int  # when the oldest of them stops counting


def front_of(db: Session, app: str, lane: Lane) -> WaitingJob | None:
    rows = db.query(
        f"SELECT id, task, COALESCE(due, created) {READY_ROWS} AND lane_key = ? "
        "ORDER BY place, id LIMIT 1",
        app,
        lane.key,
    )
    return WaitingJob(*rows[0]) if rows else None


def is_stored_command(db: Session, app: str, task: str) -> bool:
    sql = "SELECT origin FROM fusee_task WHERE app = ? AND name = ?"
    return bool(db.value(sql, app, task) == STORED)


def schedules_by_placement(
    db: Session, app: str, *, only_active: bool = False
) -> dict[Placement, list[str]]:
    """The names of the schedules that have `hosts`, in order.

    A template is left out, since its copies stand for it. With `only_active` it is there if it has
    no copy, which means that no host matches it.
    """
    wanted = "placement > 0"
    if only_active:
        has_no_copy = (
            "name NOT IN (SELECT c.template FROM fusee_schedule c WHERE c.app = s.app "
            "AND c.placement > 0 AND c.template IS NOT NULL AND c.retired = 0)"
        )
        wanted = (
            f"(placement > 0 OR (placement < 0 AND hosts IS NOT NULL AND {has_no_copy})) "
            f"AND switch = '{ON}' AND halted = 0"
        )
    sql = f"SELECT hosts, name FROM fusee_schedule s WHERE app = ? AND retired = 0 AND {wanted}"
    found = defaultdict(list)
    for column, name in sorted(db.query(sql, app)):
        found[decode_placement(column)].append(name)
    return found


def scheduled_past_due(db: Session, app: str, before: int) -> list[WaitingJob]:
    """The first job that still waits for a time earlier than `before`, if there is one."""
    rows = db.query(
        "SELECT id, task, due FROM fusee_job INDEXED BY fusee_job_due "
        f"WHERE {in_state(states.SCHEDULED)} AND app = ? AND due < ? ORDER BY due LIMIT 1",
        app,
        before,
    )
    return [WaitingJob(*row) for row in rows]


def put_off_by_shortage(db: Session, app: str) -> list[WaitingJob]:
    """Such a job waits for only a second, so it is among the next ones that are due."""
    rows = db.query(
        "SELECT id, task, created FROM (SELECT id, task, created, wait_reason FROM fusee_job "
        f"INDEXED BY fusee_job_due WHERE {in_state(states.SCHEDULED)} AND app = ? "
        f"ORDER BY due LIMIT {_SAMPLE}) j WHERE wait_reason = {WaitReason.SHORTAGE:d}",
        app,
    )
    return [WaitingJob(*row) for row in rows]


def held_jobs(db: Session, app: str) -> list[HeldJob]:
    """Of the attempts it reads only one row for each running job."""
    running = (
        "SELECT id, task, owner, attempt, started FROM fusee_job INDEXED BY fusee_job_due "
        f"WHERE {in_state(states.RUNNING)} AND app = ?"
    )
    if not db.query(f"{running} LIMIT 1", app):
        return []
    rows = db.query(
        f"SELECT j.id, j.task, j.owner, a.held_since, a.held_by FROM ({running}) j {db.joins} "
        "fusee_attempt a WHERE a.job = j.id AND a.number = j.attempt AND a.held_since > j.started "
        "ORDER BY a.held_since",
        app,
    )
    return [HeldJob(*row) for row in rows]


def _none_in(*sources: str) -> str:
    return " AND ".join(f"(SELECT 1 FROM {rows} LIMIT 1) IS NULL" for rows in sources)


_AT_ITS_GATE = "fusee_job o INDEXED BY fusee_job_gate WHERE o.gate = j.gate"
_RUNNING_OF_ITS_TASK = (
    f"fusee_job o INDEXED BY fusee_job_due WHERE {in_state(states.RUNNING)} "
    "AND o.app = j.app AND o.task = j.task"
)
_NOTHING_HOLDS = {
    WaitReason.GATE: _none_in(
        f"{_AT_ITS_GATE} AND o.state <= {states.RUNNING}",
        f"{_AT_ITS_GATE} AND {WAITS_FOR_RESOURCE}",
        f"{_RUNNING_OF_ITS_TASK} AND o.limit_key IS NULL",
        "fusee_start s INDEXED BY fusee_start_gate WHERE s.gate = j.gate",
        "fusee_wait w INDEXED BY fusee_wait_gate WHERE w.gate = j.gate",
    ),
    WaitReason.ORDER: _none_in(
        "fusee_order own JOIN fusee_order o ON o.line = own.line AND o.job < own.job "
        "WHERE own.job = j.id",
        # A later job keeps its turn through a durable wait.
        "fusee_order own JOIN fusee_latest l ON l.id = own.line JOIN fusee_job o ON o.id = l.job "
        "WHERE own.job = j.id AND o.id <> j.id AND o.resumes > 0",
        _RUNNING_OF_ITS_TASK,
    ),
    WaitReason.RESOURCE: _none_in("fusee_waiter WHERE job = j.id"),
    WaitReason.DEPENDENCIES: _none_in(
        "fusee_dependent d JOIN fusee_need n INDEXED BY fusee_need_barrier "
        "ON n.barrier = d.barrier AND n.status > 0 "
        "JOIN fusee_job o ON o.id = n.job WHERE d.job = j.id"
    ),
    WaitReason.OVERLAP: _none_in(
        "fusee_job o INDEXED BY fusee_job_schedule "
        f"WHERE o.schedule = j.schedule AND (o.state = {states.RUNNING} OR o.resumes IS NOT NULL)"
    ),
    WaitReason.DUPLICATE_RUNNING: _none_in(
        "fusee_job o INDEXED BY fusee_job_unique WHERE o.holds_key IS NULL "
        "AND o.unique_key = j.unique_key AND o.lane_kind > 0"
    ),
}


def blocked_without_cause(db: Session, app: str, before: int) -> list[WaitingJob]:
    """Those of the longest-blocked jobs that were due before `before` and that nothing holds.

    It is one statement, and so one snapshot. The transaction that ends a cause also releases the
    jobs or leaves a todo, so no snapshot shows a sound job without either.
    """
    oldest = (
        "SELECT id, app, task, COALESCE(due, created) AS since, "
        "wait_reason, gate, unique_key, schedule "
        f"FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(states.BLOCKED)} AND app = ? "
        f"ORDER BY due LIMIT {_SAMPLE}"
    )
    cases = " ".join(f"WHEN {reason:d} THEN {test}" for reason, test in _NOTHING_HOLDS.items())
    no_todo = _none_in("fusee_todo INDEXED BY fusee_todo_app WHERE app = ?")
    rows = db.query(
        f"SELECT id, task, since FROM ({oldest}) j "
        f"WHERE since < ? AND {no_todo} AND CASE wait_reason {cases} END ORDER BY since",
        app,
        before,
        app,
    )
    return [WaitingJob(*row) for row in rows]


def rate_use(db: Session, gate: int, now: int) -> RateUse:
    [(starts, first_expiry)] = db.query(
        "SELECT sum(jobs), min(ends) FROM fusee_start INDEXED BY fusee_start_gate "
        "WHERE gate = ? AND ends > ? AND jobs > 0",
        gate,
        now,
    )
    return RateUse(int(starts or 0), first_expiry or now)


def running_duplicate(db: Session, unique_key: str) -> int | None:
    job: int | None = db.value(
        "SELECT id FROM fusee_job INDEXED BY fusee_job_unique WHERE holds_key IS NULL "
        f"AND unique_key = ? AND state = {states.RUNNING} LIMIT 1",
        unique_key,
    )
    return job


def running_run(db: Session, schedule: int) -> int | None:
    job: int | None = db.value(
        "SELECT min(id) FROM fusee_job INDEXED BY fusee_job_schedule "
        f"WHERE schedule = ? AND state = {states.RUNNING}",
        schedule,
    )
    return job


def retrying_jobs(db: Session, app: str, among: list[int] | None) -> dict[str, FailedJob]:
    """By task, the unfinished job that has failed most often.

    No index finds these jobs, since it would slow every other job down. So without `among` this
    reads all unfinished jobs.
    """
    retrying = (
        "FROM fusee_job NOT INDEXED "
        f"WHERE failures > 0 AND error IS NOT NULL AND app = ? AND {_ORDINARY_JOB}"
    )
    if among is None:
        among = db.column(f"SELECT min(id) {retrying} GROUP BY task, failures", app)
    if not among:
        return {}
    rows = db.query(
        f"SELECT id, task, failures, SUBSTR(error, 1, {_ERROR_LENGTH}) {retrying} AND id IN ?",
        app,
        among,
    )
    jobs = sorted(map(FailedJob._make, rows), key=lambda job: job.failures)
    return {job.task: job for job in jobs}


def last_failed_job(db: Session, app: str, task: str, since: int) -> FailedJob | None:
    rows = db.query(
        f"SELECT id, task, attempt, SUBSTR(COALESCE(error, ''), 1, {_ERROR_LENGTH}) "
        "FROM fusee_history INDEXED BY fusee_history_state "
        f"WHERE app = ? AND state = {states.FAILED} AND finished > ? AND task = ? "
        f"AND lane_kind <> {LaneKind.ALERTS:d} ORDER BY finished DESC LIMIT 1",
        app,
        since,
        task,
    )
    return FailedJob(*rows[0]) if rows else None
