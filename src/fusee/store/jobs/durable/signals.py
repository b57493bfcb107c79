"""Signals, which are only ever inserted by their senders. Nodes tell the jobs that listen.

A signal is for every job that was enqueued before it. Each job takes it at most once, which its
own steps record, so jobs never compete for a signal's row.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from fusee.errors import UsageError
from fusee.model import limits, states
from fusee.model import options as opts
from fusee.model.calls import payload
from fusee.model.jobs.lanes import LaneKind
from fusee.model.jobs.steps import StepRow
from fusee.model.text.cleaning import printable, storable
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import NEW_SIGNALS
from fusee.store.jobs.change import BATCH, Change

_MOST_SIGNALS = 200  # in one turn
_NEWEST_JOB = "SELECT (SELECT max(id) FROM fusee_job), (SELECT max(id) FROM fusee_history)"
_ADMITTED = ("created", "newest_job", "reached", "value")
_NEVER = 1 << 62
_SQLITE_TICK = 999  # SQLite's own clock, which dates an inserted row, stops at milliseconds


class Signal(NamedTuple):
    id: int
    name: str
    newest_job: int | None
    value: str


def send(db: Session, app: str, name: str, value: str) -> int:
    """Returns the signal's id. A job's id, and not a clock, says which of the two came first."""
    newest = _newest_job(db)
    if db.may_only_insert:  # a caller's snapshot may lack the latest jobs, and only it has its own
        newest = max(newest, db.read_elsewhere(_newest_job))
    row: dict[str, Any] = {"app": app, "name": name, "newest_job": newest, "value": value}
    if db.dialect.skew or not db.dialect.is_server:  # the default would not follow a test's clock
        row["created"] = db.now()
    return db.insert("fusee_signal", list(row), [list(row.values())], ids=True)[0]


def _newest_job(db: Session) -> int:
    return max(job or 0 for job in db.query(_NEWEST_JOB)[0])


def listen(change: Change, job: int, names: Collection[str]) -> None:
    rows = [(change.app, name, job) for name in names]
    change.db.insert("fusee_listener", ["app", "name", "job"], rows, ignore=True)


def next_for(change: Change, step: StepRow) -> Signal | None:
    """The first signal that the job has not taken yet, and that was sent before the timeout.

    If that has still to be admitted, the job may or may not see it. So it has to wait until then.
    """
    # With a plain min(id), PostgreSQL may walk through all signals in the order of their ids.
    first = (
        "SELECT min(id + 0) FROM fusee_signal INDEXED BY fusee_signal_name "
        "WHERE app = ? AND name IN ? AND created <= ?"
    )
    taken = "SELECT signal_id FROM fusee_step WHERE job = ? AND signal_id IS NOT NULL"
    values = change.app, step.awaited, step.due or _NEVER
    rows = change.db.query(
        "SELECT id, name, newest_job, CASE WHEN newest_job IS NOT NULL THEN value END "
        f"FROM fusee_signal JOIN (SELECT ({first} AND newest_job IS NULL) AS found UNION ALL "
        f"SELECT ({first} AND newest_job >= ? AND id NOT IN ({taken}))) f ON id = f.found",
        *(*values, *values, step.job, step.job),
    )
    return min(map(Signal._make, rows), default=None)


def take_listeners(change: Change) -> list[int]:
    """A batch of the jobs that have to be told of new signals. The caller must review them."""
    db = change.db
    rows = db.query(
        f"SELECT id, name, newest_job, reached FROM fusee_signal {NEW_SIGNALS} "
        f"LIMIT {_MOST_SIGNALS} FOR UPDATE SKIP LOCKED",
        change.app,
    )
    jobs: list[int] = []
    progress = []
    for signal, name, newest_job, reached in sorted(rows, key=lambda row: row[0]):
        if newest_job is None:  # Jobs are told only once its admission is committed.
            _admit(change, signal)
        elif room := BATCH - len(jobs):
            # Jobs that are too new to see it are told too, since they may have waited for it.
            found = db.column(
                "SELECT job FROM fusee_listener WHERE app = ? AND name = ? AND job > ? "
                "ORDER BY job LIMIT ?",
                *(change.app, name, reached, room),
            )
            jobs += found
            progress.append((signal, found[-1] if len(found) == room else None))
    db.update("fusee_signal", ["id", "reached"], progress)
    change.readied |= bool(rows)
    return jobs


def _admit(change: Change, signal: int) -> None:
    """Completes a row from SQL. Another program may have written anything into it."""
    db = change.db
    [(name, created, value)] = db.query(
        f"SELECT name, created, SUBSTR(value, 1, {limits.PAYLOAD + 1}) FROM fusee_signal "
        "WHERE id = ?",
        signal,
    )
    try:
        opts.check_name(name, "name")
        text = _checked_value(value)
    except UsageError as error:
        # No job sees it, but those that have waited for its admission are still told.
        dropped = (signal, printable(storable(str(name), limits.NAME)), change.now, 0, 0, None)
        db.update("fusee_signal", ["id", "name", *_ADMITTED], [dropped])
        change.note("", "malformed", f"signal {signal} was dropped: {error}")
        return
    sent = min(created, change.now) if isinstance(created, int) else change.now
    newest = _newest_job_at(change, sent if db.dialect.is_server else sent + _SQLITE_TICK)
    db.update("fusee_signal", ["id", *_ADMITTED], [(signal, sent, newest, 0, text)])


def _checked_value(value: object) -> str:
    data = value if isinstance(value, bytes) else str("null" if value is None else value).encode()
    payload.check_size(data, "value")
    try:
        msgspec.json.decode(data)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise UsageError(f"value must be JSON: {error}") from None
    return data.decode()


def _newest_job_at(change: Change, moment: int) -> int:
    """A job that seems to be from the future was enqueued before the clock stepped back."""
    earlier = "NOT INDEXED WHERE created <= ? OR created > NOW ORDER BY id DESC LIMIT 1"
    sql = f"SELECT (SELECT id FROM fusee_job {earlier}), (SELECT id FROM fusee_history {earlier})"
    return max(job or 0 for job in change.db.query(sql, moment, moment)[0])


def prune(change: Change, done_before: int, failed_before: int, batch: int) -> int:
    """Deletes a batch of the signals that no job can still ask for, and counts them.

    The times say how old a finished job must be for the history to let go of it.
    """
    db, app = change.db, change.app
    rows = db.query(
        "SELECT id, newest_job, created, reached FROM fusee_signal NOT INDEXED WHERE app = ? "
        "ORDER BY id LIMIT ?",
        *(app, batch),
    )
    old = [row for row in rows if row[3] is None and row[2] < done_before]
    if not old:
        return 0
    # A loop's one job may last for ever, and cannot wait for a signal.
    can_wait = f"app = ? AND lane_kind <> {LaneKind.ALERTS:d}"
    is_loop = "COALESCE(options, '') LIKE ?"
    kept = (
        f"((state = {states.DONE} AND finished >= ?) OR (state > {states.DONE} AND finished >= ?))"
    )
    [oldest_jobs] = db.query(
        f"SELECT (SELECT id FROM fusee_job NOT INDEXED WHERE {can_wait} AND NOT {is_loop} "
        "ORDER BY id LIMIT 1), "
        f"(SELECT id FROM fusee_history NOT INDEXED WHERE {can_wait} AND {kept} "
        "ORDER BY id LIMIT 1)",
        *(app, '%"idle":%', app, done_before, failed_before),
    )
    oldest = min(job or _NEVER for job in oldest_jobs)
    if ids := [signal for signal, newest_job, _, _ in old if newest_job < oldest]:
        db.delete("fusee_signal", "id", ids)
    return len(ids)
