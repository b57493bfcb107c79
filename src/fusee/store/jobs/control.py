"""What an operator does to jobs and queues."""

from collections.abc import Collection

import msgspec

from fusee.errors import UsageError
from fusee.model import keys, states
from fusee.model import options as opts
from fusee.store.catalog import canonical
from fusee.store.change import Change
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.jobs import archive, gates, links, twins, waiting

BY_HAND = "cancelled by an operator"
_REVIVED = "id, app, task, queue, priority, created, attempt, schedule, options, args"
_HISTORY = "FROM fusee_history NOT INDEXED WHERE id IN ?"


def cancel(change: Change, ids: list[int], reason: str) -> list[int]:
    """The jobs that were unfinished. A running one is cancelled once its node has ended it."""
    jobs = archive.lock(change, ids)
    idle = [job for job in jobs if job.state != states.RUNNING]
    archive.end_waiting(change, idle, states.CANCELLED, reason)
    if running := [job.id for job in jobs if job.state == states.RUNNING]:
        twins.mark_ending(change, running)
        sql = "UPDATE fusee_job NOT INDEXED SET stop = COALESCE(stop, ?) WHERE id IN ?"
        change.db.execute(sql, reason, running)
        change.signals = True
    return [job.id for job in jobs]


def reschedule(change: Change, ids: list[int], due: int) -> list[int]:
    """The jobs that were waiting, and now have this time."""
    jobs = [job for job in archive.lock(change, ids) if job.state != states.RUNNING]
    waiting.postpone(change, [(j.id, j.gate) for j in jobs if j.state != states.WAITING], due, None)
    linked = [(job.id, due) for job in jobs if job.state == states.WAITING]
    change.db.update("fusee_job", ["id", "due"], linked)
    twins.stop_waiting(change, moved := [job.id for job in jobs])
    return moved


def retry(change: Change, ids: list[int], only: Collection[int] | None = None) -> dict[int, int]:
    """For each job that was finished or waiting for its time, the job that now does its work.

    That is the job itself, with all its retries again, unless an unfinished twin has its key.
    With `only`, jobs in other states are passed over, and so is one that cannot run yet.
    """
    rows = change.db.query(
        "SELECT id, state, unique_key FROM fusee_history NOT INDEXED WHERE id IN ? AND app = ? "
        "ORDER BY id FOR UPDATE",
        ids,
        change.app,
    )
    finished = {job: key for job, state, key in rows if only is None or state in only}
    held = set(links.held_by(change, list(finished), links.BROKEN))
    if held and len(ids) == 1 and only is None:
        raise UsageError(
            f"Job {ids[0]} waits for job {links.first_failure(change.db, ids[0])}, which failed or "
            "was cancelled. Retry that job, and this one follows."
        )
    plain = [job for job, key in finished.items() if not key and job not in held]
    _revive(change, plain)
    done_by = dict(zip(plain, plain, strict=True))
    done_by |= _revive_unique(change, {j: k for j, k in finished.items() if k and j not in held})
    revived = [job for job, by in done_by.items() if by == job]
    links.reopen(change, revived)
    links.release_satisfied(change, revived)
    mended = list(done_by)
    while mended := links.mend(change, mended, held):
        _revive(change, mended, f"{_REVIVED}, due")  # a step that only follows keeps its time
        links.reopen(change, mended)
        done_by |= {job: job for job in mended if job in held}
    links.hand_over(change, {job: by for job, by in done_by.items() if by != job})
    others = set(ids) - set(finished) if only is None or states.SCHEDULED in only else set()
    locked = archive.lock(change, [*others, *done_by.values()])
    sleeping = [job for job in locked if job.state == states.SCHEDULED]
    waiting.postpone(change, [(job.id, job.gate) for job in sleeping], change.now, None)
    return {job.id: job.id for job in sleeping if job.id in others} | done_by


def _revive(change: Change, ids: list[int], columns: str = _REVIVED) -> None:
    """Back from the history, to wait for their links and then be admitted like new jobs."""
    if ids:
        change.db.execute(
            f"INSERT INTO fusee_job ({columns}, state) "
            f"SELECT {columns}, {states.WAITING} {_HISTORY}",
            ids,
        )
        _forget(change, ids)


def _revive_unique(change: Change, old_keys: dict[int, str]) -> dict[int, int]:
    """The unique index decides, since an enqueue may take a key at this very moment."""
    left = {job: keys.as_enqueued(key) for job, key in old_keys.items()}
    twins.free_expired(change.db, twins.expired(change, list(left.values())))
    done_by: dict[int, int] = {}
    while left:  # again for a key whose twin finished between the two statements
        rows = change.db.query(f"SELECT {_REVIVED} {_HISTORY} ORDER BY id", list(left))
        change.db.insert(
            "fusee_job",
            [*_REVIVED.split(", "), "unique_key"],
            [(*row, left[row[0]]) for row in rows],
            shared={"state": states.WAITING},
            ignore=True,
        )
        holders = twins.holders(change, list(left.values()), lock=True)
        done_by |= {job: holders[key] for job, key in left.items() if key in holders}
        left = {job: key for job, key in left.items() if key not in holders}
    _forget(change, [job for job, by in done_by.items() if by == job])
    return done_by


def _forget(change: Change, ids: list[int]) -> None:
    """Takes revived jobs out of the history. Their gates' keys wait among their options."""
    if ids:
        rows = change.db.query(f"SELECT id, gate, options {_HISTORY} AND gate IS NOT NULL", ids)
        keyed = [
            (job, canonical(msgspec.json.decode(options or "{}") | {keys.CARRIED: key}))
            for job, gate, options in rows
            if (key := keys.key_of(gate))
        ]
        change.db.update("fusee_job", ["id", "options"], keyed)
        sql = f"SELECT state, count(*) {_HISTORY} GROUP BY state"
        for state, count in change.db.query(sql, ids):
            change.kept.count(state, -count)
        change.db.execute(f"DELETE {_HISTORY}", ids)


def set_paused(change: Change, queue: str, paused: bool) -> None:
    row = (change.app, opts.JOB["queue"](queue, "The queue"), change.now if paused else 0)
    change.db.upsert("fusee_queue", ["app", "name", "paused"], [row])
    if paused:  # a ready job has a place at its gate, which a job of another queue could use
        change.db.execute(
            f"UPDATE fusee_job INDEXED BY fusee_job_ready SET state = {states.BLOCKED} "
            f"WHERE state = {states.READY} AND app = ? AND queue = ? AND gate IS NOT NULL",
            *row[:2],
        )
    gates.touch_all(change)
    done = "paused" if paused else "resumed"
    change.note("", done, f"queue {queue} {done}")
    change.signals = True


def paused_queues(db: Session, app: str) -> set[str]:
    return set(db.column("SELECT name FROM fusee_queue WHERE app = ? AND paused > 0", app))


def first_ending(db: Session, ids: list[int]) -> int | None:
    """The first of these jobs that was cancelled and still runs."""
    sql = "SELECT min(id) FROM fusee_job NOT INDEXED WHERE id IN ? AND stop IS NOT NULL"
    job: int | None = db.value(sql, ids)
    return job


def stop_requests(db: Session, app: str, owner: int) -> dict[int, str]:
    sql = (
        f"SELECT id, stop FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(states.RUNNING)} "
        "AND app = ? AND owner = ? AND stop IS NOT NULL"
    )
    return dict(db.query(sql, app, owner))
