"""Finds, counts and pages schedules without reading them all."""

from typing import NamedTuple

from fusee.model import states
from fusee.model.declarations.tasks import COMMAND
from fusee.model.schedules.plans import OFF, ON, STOP
from fusee.model.text.cleaning import storable
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.queries.job_queries import like
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow

STATUSES = ("ON", "RUNNING", "ERROR", "OFF", "STOP")

# ScheduleView.status, for the database to filter and count by. It takes the running ones' ids.
_STATUS = (
    f"CASE WHEN switch = '{OFF}' THEN 'OFF' WHEN switch = '{STOP}' THEN 'STOP' "
    "WHEN id IN ? THEN 'RUNNING' WHEN halted > 0 OR failures > 0 THEN 'ERROR' ELSE 'ON' END"
)
_MATCHING = "app = ? AND retired = 0 AND LOWER(name) LIKE LOWER(?) ESCAPE '!'"


class PastRun(NamedTuple):
    job: int
    state: int
    started: int | None
    finished: int

    @property
    def length(self) -> int:
        return max(0, self.finished - (self.started or self.finished))


def _running(db: Session, app: str) -> list[int]:
    sql = (
        f"SELECT schedule FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(states.RUNNING)} "
        "AND app = ?"
    )
    return [schedule for schedule in db.column(sql, app) if schedule] or [0]


def counts(db: Session, app: str, search: str = "") -> dict[str, int]:
    sql = f"SELECT {_STATUS}, count(*) FROM fusee_schedule WHERE {_MATCHING} GROUP BY 1"
    return dict.fromkeys(STATUSES, 0) | dict(db.query(sql, _running(db, app), app, like(search)))


def page(
    db: Session, app: str, search: str, status: str | None, after: str, limit: int
) -> list[ScheduleRow]:
    """In order of name, beginning past `after`."""
    rest = f"INDEXED BY fusee_schedule_name WHERE {_MATCHING} AND name > ?"
    values: list[object] = [app, like(search), storable(after, 1000)]
    if status:
        rest += f" AND {_STATUS} = ?"
        values += [_running(db, app), status]
    return schedule_rows.select(db, f"{rest} ORDER BY name LIMIT ?", *values, limit)


def longest(db: Session, app: str, search: str, limit: int) -> tuple[list[ScheduleRow], int]:
    """The active schedules whose last run took longest, and how many are active."""
    source = f"FROM fusee_schedule WHERE {_MATCHING} AND switch = '{ON}' AND halted = 0"
    order = "ORDER BY COALESCE(last_end - last_run, 0) DESC, name"
    ids = db.column(f"SELECT id {source} {order} LIMIT ?", app, like(search), limit)
    total = (
        len(ids) if len(ids) < limit else db.value(f"SELECT count(*) {source}", app, like(search))
    )
    return schedule_rows.select(db, f"NOT INDEXED WHERE id IN ? {order}", ids), total


def recent_runs(db: Session, app: str, names: list[str], each: int) -> dict[str, list[PastRun]]:
    """The last finished jobs of each task, oldest first."""
    runs: dict[str, list[PastRun]] = {name: [] for name in names}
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
    rest = "INDEXED BY fusee_schedule_next WHERE app = ? AND next_run > 0 ORDER BY next_run LIMIT ?"
    return schedule_rows.select(db, rest, app, limit)


def failing(db: Session, app: str, limit: int) -> list[tuple[str, int, str | None]]:
    """Name, failures in a row and reason of those that are on and not halted, worst first."""
    return db.query(
        "SELECT name, failures, reason FROM fusee_schedule WHERE app = ? AND retired = 0 "
        f"AND switch = '{ON}' AND halted = 0 AND failures > 0 ORDER BY failures DESC, name LIMIT ?",
        app,
        limit,
    )


def untimed_commands(db: Session, app: str, search: str, limit: int) -> list[str]:
    """The commands that run only when asked to."""
    return db.column(
        "SELECT name FROM fusee_task t WHERE app = ? AND spec LIKE ? "
        "AND LOWER(name) LIKE LOWER(?) ESCAPE '!' AND NOT EXISTS "
        "(SELECT 1 FROM fusee_schedule s WHERE s.app = t.app AND s.name = t.name) "
        "ORDER BY name LIMIT ?",
        *(app, f'%","{COMMAND}",{{%', like(search), limit),
    )
