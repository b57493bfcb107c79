"""Finds what keeps an app's work from getting done.

The health check, the dashboard and the alerts all ask `find`, so they cannot disagree. A problem
holds only facts; alerts/wording.py puts it into words.
"""

from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from fusee.model import limits
from fusee.model import options as opts
from fusee.model.declarations.targets import is_delivery_task
from fusee.model.jobs.lanes import UNADMITTED, Lane, LaneKind
from fusee.model.jobs.resources import Resource
from fusee.model.nodes import hosts
from fusee.model.nodes.coverage import Coverage, Obstacle
from fusee.model.schedules.plans import ON
from fusee.model.text.cleaning import storable
from fusee.store import catalog, resource_lines, tallies
from fusee.store.db.dialects.base import Session
from fusee.store.nodes import Owner
from fusee.store.queries import live_nodes, problem_queries, queue_queries
from fusee.store.queries.live_nodes import LiveNodes
from fusee.store.queries.problem_queries import FailedJob, WaitingJob
from fusee.store.queries.ready_lanes import ReadyLanes
from fusee.store.schedules import overdue, schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.moments import DAY, SECOND

FAILURES_IN_A_ROW = 5
MAX_WAIT = 300.0  # seconds
_LATE = 60 * SECOND  # No working node takes this long to fire a schedule or to release a job.


class ProblemKind(StrEnum):
    """The values are documented, as the `kind` of a health problem and of an alert."""

    NO_NODE = "no node"
    STUCK = "stuck"
    NO_WORKER = "no worker"
    HALTED = "halted"
    OVERDUE = "overdue"
    LATE = "late"
    NO_HOST = "no host"
    UNSERVED_QUEUE = "unserved queue"
    UNKNOWN_TASK = "unknown task"
    UNTRUSTED_COMMAND = "untrusted command"
    UNFIT_ARGUMENTS = "unfit arguments"
    UNKNOWN_RESOURCE = "unknown resource"
    SHORTAGE = "shortage"
    WAITING = "waiting"
    NOT_RELEASED = "not released"
    CANNOT_END = "cannot end"
    KEEPS_FAILING = "keeps failing"


OF_NODES = frozenset({ProblemKind.NO_NODE, ProblemKind.STUCK, ProblemKind.NO_WORKER})
OF_SCHEDULES = frozenset({ProblemKind.HALTED, ProblemKind.OVERDUE, ProblemKind.LATE})
CANNOT_START = frozenset(
    {
        ProblemKind.NO_HOST,
        ProblemKind.UNSERVED_QUEUE,
        ProblemKind.UNKNOWN_TASK,
        ProblemKind.UNTRUSTED_COMMAND,
        ProblemKind.UNFIT_ARGUMENTS,
    }
)


class Problem(NamedTuple):
    """Each kind sets the facts that it has."""

    kind: ProblemKind
    subject: str  # a task, a schedule, a queue, hosts or a node's id; empty for the app as a whole
    since: int = 0
    waiting: int = 0  # jobs
    schedules: Sequence[str] = ()  # that are on, and wait for a host
    failures: int = 0  # attempts in a row
    job: int | None = None  # one that shows the problem
    error: str | None = None  # of that job, or of the node's workers
    held_by: str = ""  # what keeps that job from ending
    lane: Lane | None = None
    node: Owner | None = None
    schedule: ScheduleRow | None = None


def find(
    db: Session,
    app: str,
    live: LiveNodes,
    kinds: Collection[ProblemKind] = frozenset(ProblemKind),
    *,
    max_wait: float = MAX_WAIT,
    failed_jobs: list[int] | None = None,
) -> list[Problem]:
    """The problems of those kinds, one for each kind and subject.

    Two kinds cost more as the queues grow: WAITING, and KEEPS_FAILING unless the caller knows the
    `failed_jobs` to look at.
    """
    checks = (
        (OF_NODES, _of_nodes(live)),
        (OF_SCHEDULES, _of_schedules(db, app, live)),
        ({ProblemKind.NO_HOST}, _schedules_without_host(db, app, live)),
        (CANNOT_START, _cannot_start(db, app, live)),
        ({ProblemKind.UNKNOWN_RESOURCE}, _unknown_resources(db, app)),
        ({ProblemKind.SHORTAGE}, _shortage(db, app)),
        ({ProblemKind.WAITING}, _waiting(db, app, live, max_wait)),
        ({ProblemKind.NOT_RELEASED}, _not_released(db, app, live)),
        ({ProblemKind.CANNOT_END}, _cannot_end(db, app, live)),
        ({ProblemKind.KEEPS_FAILING}, _keeps_failing(db, app, live, failed_jobs)),
    )
    found: dict[tuple[ProblemKind, str], Problem] = {}
    for possible, check in checks:  # A generator reads nothing until it is iterated.
        if not possible.isdisjoint(kinds):
            for problem in check:
                found.setdefault((problem.kind, problem.subject), problem)
    return [problem for problem in found.values() if problem.kind in kinds]


def _of_nodes(live: LiveNodes) -> Iterator[Problem]:
    if not live.nodes:
        yield Problem(ProblemKind.NO_NODE, "")
    for node in live.nodes:
        if live_nodes.is_stuck(node, live.now):
            yield Problem(ProblemKind.STUCK, str(node.id), live_nodes.last_turn(node), node=node)
        elif cause := node.settings.no_worker:
            yield Problem(ProblemKind.NO_WORKER, str(node.id), error=cause, node=node)


def _of_schedules(db: Session, app: str, live: LiveNodes) -> Iterator[Problem]:
    now = live.now
    # The patterns only save decoding the options of thousands of schedules.
    candidates = (
        f"WHERE app = ? AND retired = 0 AND switch = '{ON}' "
        "AND (halted > 0 OR next_run < ? OR declared LIKE ? OR edits LIKE ?) ORDER BY name"
    )
    mention = '%"overdue"%'
    for row in schedule_rows.select(db, candidates, app, now - _LATE, mention, mention):
        if row.halted:
            yield Problem(ProblemKind.HALTED, row.name, schedule=row)
        elif problem := overdue_problem(row, now, live.coverage):
            yield problem
        elif row.next_run and _is_late(row, row.next_run, live):
            yield Problem(ProblemKind.LATE, row.name, row.next_run, schedule=row)


def _is_late(row: ScheduleRow, due: int, live: LiveNodes) -> bool:
    """Not while maintenance or a missing host explains it."""
    if period := live.coverage.maintenance_of(row.plan.lane):
        due = max(due, period.ends)
    return due + _LATE < live.now and Obstacle.NO_HOST not in live.coverage.obstacles(row.plan.lane)


def _schedules_without_host(db: Session, app: str, live: LiveNodes) -> Iterator[Problem]:
    """It is a problem from the start, and not only once the nightly backup has been missed."""
    placed = problem_queries.schedules_by_placement(db, app, only_active=True)
    for placement, names in placed.items():
        lane = Lane(LaneKind.SCHEDULES, hosts=placement)
        if live.coverage.obstacles(lane) == [Obstacle.NO_HOST]:
            yield Problem(ProblemKind.NO_HOST, _subject_of(lane), schedules=names, lane=lane)


def _subject_of(placed: Lane) -> str:
    return storable(hosts.in_words(placed.hosts), limits.NAME)


def overdue_problem(row: ScheduleRow, now: int, coverage: Coverage) -> Problem | None:
    since = overdue.overdue_at(row, coverage)
    if since is None or since > now:
        return None
    return Problem(ProblemKind.OVERDUE, row.name, since, schedule=row)


def _cannot_start(db: Session, app: str, live: LiveNodes) -> Iterator[Problem]:
    for lane in ReadyLanes(app).read(db):
        # Any node admits jobs at once, and until then their rows may hold anything.
        if lane == UNADMITTED or Obstacle.PAUSED in live.coverage.obstacles(lane):
            continue
        job = problem_queries.front_of(db, app, lane)
        # Nodes do not publish their delivery tasks, and mail to an old address just expires.
        if job is None or is_delivery_task(job.task):
            continue
        # A busy node has not yet set aside the jobs that it cannot take, so the front is asked too.
        if kind := _kind_of_obstacle(db, app, live, lane, job):
            subjects = {
                ProblemKind.NO_HOST: _subject_of(lane),
                ProblemKind.UNSERVED_QUEUE: _queue_of(lane),
            }
            subject = subjects.get(kind, job.task)
            yield Problem(kind, subject, job.due, job=job.id, lane=lane)


def _kind_of_obstacle(
    db: Session, app: str, live: LiveNodes, lane: Lane, job: WaitingJob
) -> ProblemKind | None:
    match live.coverage.obstacles(lane._replace(task=job.task)):
        case [Obstacle.NO_HOST]:
            return ProblemKind.NO_HOST
        case [Obstacle.UNSERVED_QUEUE]:
            return ProblemKind.UNSERVED_QUEUE
        case [Obstacle.UNFIT_ARGUMENTS]:
            return ProblemKind.UNFIT_ARGUMENTS
        case [Obstacle.UNKNOWN_TASK] if problem_queries.is_stored_command(db, app, job.task):
            return ProblemKind.UNTRUSTED_COMMAND
        case [Obstacle.UNKNOWN_TASK]:
            return ProblemKind.UNKNOWN_TASK
        case [Obstacle.NO_NODE] if catalog.find(db, app, job.task) is None:
            return ProblemKind.UNKNOWN_TASK  # No node has ever declared it.
    return None


def _unknown_resources(db: Session, app: str) -> Iterator[Problem]:
    tasks = catalog.Catalog(app)
    for name, (job, *_) in resource_lines.waiters(db, tasks).items():
        place = queue_queries.place_of(db, job.id)
        used = tasks.terms(db, job.task, place.options).resources if place else ()
        if Resource.unknown(name) in used:
            yield Problem(ProblemKind.UNKNOWN_RESOURCE, name, job.since, job=job.id)


def _shortage(db: Session, app: str) -> Iterator[Problem]:
    for job in problem_queries.put_off_by_shortage(db, app):
        yield Problem(ProblemKind.SHORTAGE, job.task, job=job.id)


def _queue_of(lane: Lane) -> str:
    return lane.queue or str(opts.default("queue"))


def _waiting(db: Session, app: str, live: LiveNodes, max_wait: float) -> Iterator[Problem]:
    for backlog in queue_queries.backlogs(db, app):
        obstacles = live.coverage.obstacles(backlog.lane)
        if obstacles not in ([], [Obstacle.NO_NODE]) or backlog.since is None:
            continue
        if backlog.lane.task is not None and catalog.find(db, app, backlog.lane.task) is None:
            continue  # It is reported as an unknown task, or it is mail for an old address.
        # A limit or a rate may have let it through only just now, and nothing records when.
        has_waited_on_purpose = backlog.was_gated and not obstacles
        maintenance = live.coverage.maintenance_of(backlog.lane)
        waited = live.now - max(backlog.since, maintenance.ends if maintenance else 0)
        if not has_waited_on_purpose and waited > max_wait * SECOND:
            queue = _queue_of(backlog.lane)
            yield Problem(ProblemKind.WAITING, queue, backlog.since, waiting=backlog.jobs)


def _not_released(db: Session, app: str, live: LiveNodes) -> Iterator[Problem]:
    if not live.working:  # That is cause enough.
        return
    before = live.now - _LATE
    for job in (
        *problem_queries.scheduled_past_due(db, app, before),
        *problem_queries.blocked_without_cause(db, app, before),
    ):
        yield Problem(ProblemKind.NOT_RELEASED, job.task, job.due, job=job.id)


def _cannot_end(db: Session, app: str, live: LiveNodes) -> Iterator[Problem]:
    nodes = {node.id: node for node in live.nodes}
    for job in problem_queries.held_jobs(db, app):
        if job.since + _LATE < live.now and (node := nodes.get(job.owner)):
            yield Problem(
                ProblemKind.CANNOT_END, job.task, job.since, job=job.id, held_by=job.by, node=node
            )


def _keeps_failing(
    db: Session, app: str, live: LiveNodes, failed_jobs: list[int] | None
) -> Iterator[Problem]:
    """A task keeps failing if all its attempts do, or if those of one job do.

    A streak ends only with a success, which may never come. So it counts only while one of the
    task's jobs is being retried, or has failed for good in the last day.
    """
    streaks = tallies.failure_streaks(db, app, FAILURES_IN_A_ROW)
    retrying = problem_queries.retrying_jobs(db, app, failed_jobs)
    tasks = sorted({*streaks, *retrying})
    if not tasks:
        return
    rows = schedule_rows.select(db, "WHERE app = ? AND name IN ? AND task IS NULL", app, tasks)
    schedules = {row.name: row for row in rows}
    for task in tasks:
        job: FailedJob | None = retrying.get(task)
        failures = max(streaks.get(task, 0), job.failures if job else 0)
        if row := schedules.get(task):
            failures = _failures_of_schedule(row, failures)
        if failures < FAILURES_IN_A_ROW:
            continue
        if job is None and live.knows(task):
            job = problem_queries.last_failed_job(db, app, task, since=live.now - DAY)
        if job:
            yield Problem(
                ProblemKind.KEEPS_FAILING, task, failures=failures, job=job.id, error=job.error
            )


def _failures_of_schedule(row: ScheduleRow, failed_attempts: int) -> int:
    """How many of a schedule's failures count."""
    tolerated_runs = opts.get(row.plan.options, "alert_after") - 1
    if not row.active or (tolerated_runs > 0 and row.failures <= tolerated_runs):
        return 0
    # A loop's good calls are not tallied, so only its schedule knows whether they are in a row.
    return row.failures if row.plan.loops else failed_attempts
