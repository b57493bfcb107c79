"""Finds, counts and pages schedules without reading them all."""

from typing import NamedTuple

from fusee.model import states
from fusee.model.declarations.tasks import WITHOUT_CODE
from fusee.model.schedules.plans import OFF, ON, STOP
from fusee.model.text.cleaning import storable
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.queries import live_nodes
from fusee.store.queries.text_search import TextSearch
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow

STATUSES = ("ON", "RUNNING", "LOST", "ERROR", "OFF", "STOP")

# ScheduleView.status, for the database to filter and count by. It takes what `_running` gives.
_STATUS = (
    f"CASE WHEN switch = '{OFF}' THEN 'OFF' WHEN switch = '{STOP}' THEN 'STOP' "
    "WHEN id IN ? THEN 'RUNNING' WHEN id IN ? THEN 'LOST' "
    "WHEN halted > 0 OR failures > 0 THEN 'ERROR' ELSE 'ON' END"
)
_LIVE = "app = ? AND retired = 0"
_LOOPS_PASSED_OVER = 100


class PastRun(NamedTuple):
    job: int
    state: int
    started: int | None
    finished: int

    @property
    def length(self) -> int:
        return max(0, self.finished - (self.started or self.finished))


def matching(db: Session, app: str, text: str) -> list[str] | None:
    """The tasks that have the text in their name, description or command. None stands for all."""
    if not text.strip():
        return None
    search = TextSearch(text)
    narrowing, words = search.narrowing(db, ["name"])
    names = db.column(f"SELECT name FROM fusee_task WHERE app = ? AND {narrowing}", app, *words)
    narrowing, words = search.narrowing(db, ["name", "declared", "edits"])
    described = [
        row.name
        for row in schedule_rows.select(db, f"WHERE app = ? AND {narrowing}", app, *words)
        if search.is_in(row.name, row.description)
    ]
    return sorted({*filter(search.is_in, names), *described, *search.commands(db, app)})


def among(names: list[str] | None) -> tuple[str, list[object]]:
    """A condition for what `matching` gave, and its values."""
    if names is None:
        return "1 = 1", []
    return ("name IN ?", [names]) if names else ("1 = 0", [])


def _running(db: Session, app: str) -> tuple[list[int], list[int]]:
    """The ids of the schedules with a job on a live node, and of those with one on any node."""
    runs = db.query(
        "SELECT schedule, owner FROM fusee_job INDEXED BY fusee_job_due "
        f"WHERE {in_state(states.RUNNING)} AND app = ?",
        app,
    )
    able = live_nodes.able_to_run(db, app)
    on_live_node = [schedule for schedule, owner in runs if schedule and owner in able]
    on_live_node += db.column(  # Their children do their work.
        "SELECT schedule FROM fusee_job INDEXED BY fusee_job_schedule WHERE schedule > 0 "
        f"AND app = ? AND resumes = {states.WaitReason.CHILDREN:d}",
        app,
    )
    return on_live_node or [0], [schedule for schedule, _ in runs if schedule] or [0]


def counts(db: Session, app: str, names: list[str] | None) -> dict[str, int]:
    named, values = among(names)
    sql = f"SELECT {_STATUS}, count(*) FROM fusee_schedule WHERE {_LIVE} AND {named} GROUP BY 1"
    return dict.fromkeys(STATUSES, 0) | dict(db.query(sql, *_running(db, app), app, *values))


def page(
    db: Session, app: str, names: list[str] | None, status: str | None, after: str, limit: int
) -> list[ScheduleRow]:
    """In order of name, beginning past `after`."""
    named, values = among(names)
    rest = f"INDEXED BY fusee_schedule_name WHERE {_LIVE} AND {named} AND name > ?"
    values = [app, *values, storable(after, 1000)]
    if status:
        rest += f" AND {_STATUS} = ?"
        values += [*_running(db, app), status]
    return schedule_rows.select(db, f"{rest} ORDER BY name LIMIT ?", *values, limit)


class Longest(NamedTuple):
    rows: list[ScheduleRow]
    active: int  # all that could have been among them
    never_ran: int


def longest(db: Session, app: str, names: list[str] | None, limit: int) -> Longest:
    """The active schedules whose last run took longest.

    One that has never run may be the longest of all, so such ones get up to a quarter of the rows.
    """
    named, values = among(names)
    source = (
        f"FROM fusee_schedule WHERE {_LIVE} AND switch = '{ON}' AND halted = 0 "
        f"AND placement <> {schedule_rows.TEMPLATES} AND {named}"
    )
    [(active, timed)] = db.query(f"SELECT count(*), count(last_end) {source}", app, *values)
    untimed = min(active - timed, max(limit // 4, limit - timed))
    ids = []
    for rest, count in (
        ("last_end IS NOT NULL ORDER BY last_end - last_run DESC, name", limit - untimed),
        ("last_end IS NULL ORDER BY name", untimed),
    ):
        ids += (
            db.column(f"SELECT id {source} AND {rest} LIMIT ?", app, *values, count)
            if count
            else []
        )
    rows = schedule_rows.select(db, "NOT INDEXED WHERE id IN ?", ids)
    return Longest(sorted(rows, key=lambda row: ids.index(row.id)), active, active - timed)


def unfinished_runs(db: Session, schedules: list[int]) -> list[tuple[int, int, int, int]]:
    """The schedule, the state, the start and the due time of each."""
    sql = (
        "SELECT schedule, state, started, COALESCE(due, created) FROM fusee_job "
        "INDEXED BY fusee_job_schedule WHERE schedule IN ? LIMIT 1000"
    )
    return db.query(sql, schedules) if schedules else []


def recent_runs(db: Session, app: str, names: list[str], each: int) -> dict[str, list[PastRun]]:
    """The last finished jobs of each task or data schedule, oldest first."""
    runs: dict[str, list[PastRun]] = {name: [] for name in names}
    data = schedule_rows.select(db, "WHERE app = ? AND name IN ? AND task IS NOT NULL", app, names)
    if name_of_run := {job: row.name for row in data for job in row.recent[-each:]}:
        sql = "SELECT id, state, started, finished FROM fusee_history NOT INDEXED WHERE id IN ?"
        for past in map(PastRun._make, sorted(db.query(sql, list(name_of_run)))):
            runs[name_of_run[past.job]].append(past)
    one = (
        "SELECT task, id, state, started, finished FROM fusee_history INDEXED BY "
        f"fusee_history_task WHERE app = ? AND task = ? ORDER BY id DESC LIMIT {each}"
    )
    if names:
        sql = " UNION ALL ".join(f"SELECT * FROM ({one}) t{n}" for n in range(len(names)))
        for task, *run in sorted(db.query(sql, *(v for name in names for v in (app, name)))):
            runs[task].append(PastRun(*run))
    return runs


def upcoming(db: Session, app: str, limit: int) -> list[ScheduleRow]:
    """Without loops, whose time only says when a node next counts their jobs."""
    rest = "INDEXED BY fusee_schedule_next WHERE app = ? AND next_run > 0 ORDER BY next_run LIMIT ?"
    rows = schedule_rows.select(db, rest, app, limit + _LOOPS_PASSED_OVER)
    return [row for row in rows if not row.plan.loops][:limit]


def failing(db: Session, app: str, limit: int) -> list[tuple[str, int, str | None]]:
    """Name, failures in a row and reason of those that are on and not halted, worst first."""
    return db.query(
        "SELECT name, failures, reason FROM fusee_schedule WHERE app = ? AND retired = 0 "
        f"AND switch = '{ON}' AND halted = 0 AND failures > 0 ORDER BY failures DESC, name LIMIT ?",
        app,
        limit,
    )


def untimed_commands(db: Session, app: str, names: list[str] | None, limit: int) -> list[str]:
    """The commands and pipelines that run only when asked to."""
    named, values = among(names)
    return db.column(
        f"SELECT name FROM fusee_task t WHERE app = ? AND (spec LIKE ? OR spec LIKE ?) AND {named} "
        "AND NOT EXISTS (SELECT 1 FROM fusee_schedule s WHERE s.app = t.app AND s.name = t.name) "
        "ORDER BY name LIMIT ?",
        *(app, *(f'%","{kind}",{{%' for kind in WITHOUT_CODE), *values, limit),
    )
