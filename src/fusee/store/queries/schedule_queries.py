"""Reads schedules for people and programs."""

from typing import NamedTuple

from fusee.model import states
from fusee.model.schedules.plans import OFF, STOP
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.change import Event
from fusee.store.queries import live_nodes
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow


class Run(NamedTuple):
    """A schedule's unfinished job."""

    job: int
    state: int
    started: int | None
    owner: int | None
    is_lost: bool  # It was running on a node that has died, or has lost its lease.
    resumes: int | None


class Pulse(NamedTuple):
    at: int
    note: str | None
    done: float | None
    total: float | None


class ScheduleView(NamedTuple):
    row: ScheduleRow
    runs: list[Run]
    pulse: Pulse | None  # the last heartbeat of its running job, or else of its last one
    skip: Event | None  # while its times are being skipped

    @property
    def running(self) -> Run | None:
        running = (run for run in self.runs if states.is_at_work(run.state, run.resumes))
        return next((run for run in running if not run.is_lost), None)

    @property
    def lost(self) -> Run | None:
        return next((run for run in self.runs if run.is_lost), None)

    @property
    def status(self) -> str:
        row = self.row
        if row.switch in (OFF, STOP):
            return row.switch.upper()
        if self.running:
            return "RUNNING"
        if self.lost:
            return "LOST"
        return "ERROR" if row.halted or row.failures else "OFF" if row.retired else "ON"

    @property
    def next_run(self) -> int | None:
        row = self.row
        if row.next_run is None or (row.plan.loops and self.runs):
            return None
        if row.backoff <= row.next_run:
            return row.next_run
        return row.plan.next_after(row.name, row.backoff)

    @property
    def last_run(self) -> int | None:
        run = self.running or self.lost
        return run.started if run else self.row.last_run

    @property
    def reason(self) -> str | None:
        """Why it is not simply waiting for its next time, in one line."""
        row = self.row
        if self.lost:
            return live_nodes.cut_off(self.lost.job)
        if row.retired:
            return "retired: no live node declares it"
        if row.halted:
            return f"halted: {row.reason}"
        if self.skip and row.active and (self.runs or not row.reason):
            return f"{self.skip.detail} ({self.skip.times} skipped)"
        return row.reason


def listed(
    db: Session, app: str, limit: int = 1 << 62, offset: int = 0, most_data: int = 1 << 62
) -> list[ScheduleView]:
    source = "INDEXED BY fusee_schedule_name WHERE app = ? AND retired = 0"
    page = "ORDER BY name LIMIT ? OFFSET ?"
    sql = f"SELECT name FROM fusee_schedule {source} AND task IS NOT NULL {page}"
    if first_left_out := db.value(sql, app, 1, most_data):
        rest = f"{source} AND (task IS NULL OR name < ?) {page}"
        return views(db, app, schedule_rows.select(db, rest, app, first_left_out, limit, offset))
    return views(db, app, schedule_rows.select(db, f"{source} {page}", app, limit, offset))


def named(db: Session, app: str, name: str) -> ScheduleView:
    return views(db, app, [schedule_rows.named(db, app, name)])[0]


def views(db: Session, app: str, rows: list[ScheduleRow]) -> list[ScheduleView]:
    runs: dict[int, list[Run]] = {row.id: [] for row in rows}
    unfinished = db.query(
        "SELECT schedule, id, state, started, resumes, owner FROM fusee_job "
        "INDEXED BY fusee_job_schedule WHERE schedule IN ?",
        list(runs),
    )
    able = live_nodes.able_to_run(db, app) if any(owner for *_, owner in unfinished) else set()
    for schedule, job, state, started, resumes, owner in unfinished:
        is_lost = bool(owner) and owner not in able
        runs[schedule].append(Run(job, state, started, owner, is_lost, resumes))
    jobs = {row.id: [row.last_job, *(run.job for run in runs[row.id])] for row in rows}
    pulses = {
        job: Pulse(*pulse)
        for job, *pulse in db.query(
            "SELECT job, beat, note, done, total FROM fusee_attempt WHERE job IN ? "
            "AND beat IS NOT NULL ORDER BY job, number",
            [job for own in jobs.values() for job in own if job],
        )
    }
    skipping = {(row.name, row.skip_since, row.skip_kind) for row in rows if row.skip_kind}
    skips = {}
    if skipping:
        sql = f"SELECT {_EVENT} FROM fusee_event WHERE app = ? AND subject IN ? AND first_at >= ?"
        since = min(first or 0 for _, first, _ in skipping)
        found = db.query(sql, app, [name for name, _, _ in skipping], since)
        skips = {row[0]: Event(*row) for row in found if tuple(row[:3]) in skipping}
    return [
        ScheduleView(
            row,
            runs[row.id],
            max((pulses[job] for job in jobs[row.id] if job in pulses), key=_time, default=None),
            skips.get(row.name),
        )
        for row in rows
    ]


def _time(pulse: Pulse) -> int:
    return pulse.at


_EVENT = ", ".join(Event._fields)


def events(db: Session, app: str, subject: str | None = None, limit: int = 20) -> list[Event]:
    """The latest events, of one subject or of all."""
    if subject is None:
        sql = (
            f"SELECT {_EVENT} FROM fusee_event INDEXED BY fusee_event_last WHERE app = ? "
            "ORDER BY last_at DESC LIMIT ?"
        )
        return [Event(*row) for row in db.query(sql, app, limit)]
    sql = (
        f"SELECT {_EVENT} FROM fusee_event WHERE app = ? AND subject = ? "
        "ORDER BY first_at DESC LIMIT ?"
    )
    return [Event(*row) for row in db.query(sql, app, subject, limit)]
