"""The one cheap read by which a node learns whether there is anything to do."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from fusee.model import states
from fusee.model.jobs.lanes import LANE_FACTS, KnownFront, Lane
from fusee.model.states import WaitReason
from fusee.store import resource_lines, todo
from fusee.store.catalog import Catalog
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import CAN_EXPIRE, NEW_SIGNALS, TIMEOUTS, in_state
from fusee.store.jobs.rules.dependencies import Need
from fusee.store.queries import ready_lanes
from fusee.timing.moments import SECOND


class Outlook(NamedTuple):
    now: int
    version: int | None
    signals: int | None
    next_job: int | None
    next_rate: int | None  # when a start stops counting against its rate
    next_expiry: int | None
    next_timeout: int | None  # of a job that is blocked in a durable wait
    first_signal: int | None  # that jobs have not been told of
    first_todo: int | None
    first_lane: int | None
    last_lane: int | None
    next_runs: dict[int, int]  # by placement key, when the first such schedule is due
    fronts: dict[int, KnownFront] | None  # by lane key; if given, no lane was looked up

    @property
    def next_schedule(self) -> int | None:
        return min(self.next_runs.values(), default=None)

    @property
    def next_placed_schedule(self) -> int | None:
        """Of those with `hosts`."""
        return min((time for key, time in self.next_runs.items() if key), default=None)

    def is_due(self, moment: int | None) -> bool:
        return moment is not None and moment <= self.now

    @property
    def next_for_rules(self) -> int | None:
        times = [time for time in (self.next_rate, self.next_expiry) if time is not None]
        return min(times, default=None)

    def next_due(self, *, with_schedules: bool) -> int | None:
        """When there will next be something to do, other than to claim."""
        if self.first_todo is not None or self.first_signal is not None:
            return self.now
        next_schedule = self.next_schedule if with_schedules else None
        times = (self.next_job, self.next_for_rules, self.next_timeout, next_schedule)
        return min((time for time in times if time is not None), default=None)


_SQL = f"""NOW,
(SELECT version FROM fusee_app WHERE app = ?),
(SELECT signals FROM fusee_app WHERE app = ?),
(SELECT due FROM fusee_job INDEXED BY fusee_job_due
  WHERE {in_state(states.SCHEDULED)} AND app = ? ORDER BY due LIMIT 1),
(SELECT ends FROM fusee_start INDEXED BY fusee_start_ends WHERE app = ? ORDER BY ends LIMIT 1),
(SELECT expires FROM fusee_job INDEXED BY fusee_job_expires
  WHERE expires BETWEEN 1 AND {1 << 62} AND app = ? AND {CAN_EXPIRE}
  ORDER BY expires LIMIT 1),
(SELECT due FROM fusee_wait {TIMEOUTS} ORDER BY due LIMIT 1),
(SELECT id FROM fusee_signal {NEW_SIGNALS} LIMIT 1),
(SELECT id FROM fusee_todo {todo.OLDEST_FIRST} LIMIT 1)"""
_NEXT_RUN = """(SELECT next_run FROM fusee_schedule INDEXED BY fusee_schedule_next
  WHERE app = ? AND placement = ? AND next_run IS NOT NULL ORDER BY next_run LIMIT 1)"""
_MOST_PLACEMENTS = 500  # in one statement: a database allows only so many columns


def look(
    db: Session,
    app: str,
    placements: Sequence[int],
    fronts: dict[int, KnownFront] | None = None,
) -> Outlook:
    """It sees only the schedules with these placement keys, however many others there are."""
    marks = [value for key in placements[:_MOST_PLACEMENTS] for value in (app, key)]
    count = len(marks) // 2
    sql = _sql_for(count, with_lanes=fronts is None)
    [row] = db.query(sql, *marks, *[app] * (sql.count("?") - len(marks)))
    times = [*row[:count]]
    times += [db.value(f"SELECT {_NEXT_RUN}", app, key) for key in placements[_MOST_PLACEMENTS:]]
    next_runs = {key: time for key, time in zip(placements, times, strict=True) if time is not None}
    return Outlook._make((*row[count:], next_runs, fronts))


@cache
def _sql_for(placements: int, *, with_lanes: bool) -> str:
    lanes = ready_lanes.FIRST_AND_LAST if with_lanes else "NULL, NULL"
    return "SELECT " + ",\n".join([*[_NEXT_RUN] * placements, _SQL, lanes])


class Traces(NamedTuple):
    """What other processes have left behind. It is read when the app's version has changed."""

    departures: int
    latest_time: int  # if the clock shows less, it has stepped back


def traces(db: Session, app: str) -> Traces:
    rows = db.query("SELECT departures, clock FROM fusee_app WHERE app = ?", app)
    departures, clock = rows[0] if rows else (0, 0)
    newest = db.value("SELECT waiting_since FROM fusee_job NOT INDEXED ORDER BY id DESC LIMIT 1")
    # Until it is admitted, a row that another program put into SQLite may hold anything.
    return Traces(departures, max(clock, newest if isinstance(newest, int) else 0))


class UnderWay(NamedTuple):
    """Jobs that will move on without anyone's doing, other than by their time coming.

    Each lane names the task of the jobs that it stands for.
    """

    active: list[Lane]  # they run, or wait for a place
    dependent: list[Lane]  # they wait for other jobs
    needed: list[Lane]  # ready or active, and other jobs wait for them


def under_way(db: Session, app: str, now: int) -> UnderWay:
    def lanes(rest: str, *values: object) -> list[Lane]:
        rows = db.query(f"SELECT DISTINCT {LANE_FACTS} FROM {rest}", *values)
        return [Lane.of_row(*row)._replace(task=row[2]) for row in rows]

    jobs = "fusee_job INDEXED BY fusee_job_due WHERE app = ?"
    for_others = f"wait_reason IN ({WaitReason.DEPENDENCIES:d}, {WaitReason.CHILDREN:d})"
    # These wait for a job that is either counted itself, or is in a durable wait.
    behind_other = f"{WaitReason.DUPLICATE_RUNNING:d}, {WaitReason.OVERLAP:d}, {WaitReason.ORDER:d}"
    for_long = f"wait_reason IN ({WaitReason.SIGNAL:d}, {behind_other})"
    is_in_group = f"wait_reason = {WaitReason.RESOURCE:d} AND schedule IS NOT NULL"
    behind_waiting_run = (
        "EXISTS (SELECT 1 FROM fusee_wait w WHERE w.gate = fusee_job.gate) "
        f"OR ({is_in_group} AND EXISTS (SELECT 1 FROM fusee_wait WHERE gate >= 0))"
    )
    stays = f"({for_others} OR {for_long} OR {behind_waiting_run})"
    active = lanes(f"{jobs} AND {in_state(states.RUNNING)}", app)
    blocked = lanes(f"{jobs} AND {in_state(states.BLOCKED)} AND NOT {stays}", app)
    shut_out = resource_lines.tasks_shut_out(db, Catalog(app)) if blocked else set()
    active += [lane for lane in blocked if lane.task not in shut_out]
    held_back = f"due < ? AND wait_reason IN ({WaitReason.PROBATION:d}, {WaitReason.SHORTAGE:d})"
    active += lanes(f"{jobs} AND {in_state(states.SCHEDULED)} AND {held_back}", app, now + SECOND)
    dependent = lanes(f"{jobs} AND {in_state(states.BLOCKED)} AND {for_others}", app)
    if not dependent:
        return UnderWay(active, [], [])
    needed = lanes(
        "fusee_job WHERE app = ? AND lane_kind > 0 "
        f"AND state <> {states.SCHEDULED} AND (wait_reason IS NULL OR NOT {stays}) "
        "AND (parent IS NOT NULL OR (SELECT job FROM fusee_need INDEXED BY fusee_need_job "
        f"WHERE job = fusee_job.id AND status = {Need.UNMET:d} LIMIT 1) IS NOT NULL)",
        app,
    )
    return UnderWay(active, dependent, needed)
