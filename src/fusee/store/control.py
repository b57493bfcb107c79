"""What an operator does to jobs and queues."""

from fusee.errors import UsageError
from fusee.model import keys, states
from fusee.model import options as opts
from fusee.store import archive, links, twins, waiting
from fusee.store.change import Change
from fusee.store.dialects.base import Session
from fusee.store.schema import in_state

BY_HAND = "cancelled by an operator"
_REVIVED = "id, app, task, queue, priority, created, attempt, schedule, options, args"


def cancel(change: Change, ids: list[int], reason: str) -> list[int]:
    """The jobs that were unfinished. A running one is cancelled once its node has ended it."""
    jobs = archive.lock(change, ids)
    archive.end_waiting(
        change, [j for j in jobs if j.state != states.RUNNING], states.CANCELLED, reason
    )
    if running := [job.id for job in jobs if job.state == states.RUNNING]:
        sql = "UPDATE fusee_job NOT INDEXED SET stop = COALESCE(stop, ?) WHERE id IN ?"
        change.db.execute(sql, reason, running)
        change.signals = True
    return [job.id for job in jobs]


def reschedule(change: Change, ids: list[int], due: int) -> list[int]:
    """The jobs that were waiting, and now have this time."""
    jobs = [job for job in archive.lock(change, ids) if job.state != states.RUNNING]
    waiting.postpone(change, [(j.id, j.gate) for j in jobs if j.state != states.WAITING], due, None)
    change.db.update(
        "fusee_job", ["id", "due"], [(j.id, due) for j in jobs if j.state == states.WAITING]
    )
    return [job.id for job in jobs]


def retry(change: Change, ids: list[int]) -> dict[int, int]:
    """For each job that was finished or waiting for its time, the job that now does its work.

    That is the job itself, with all its retries again, unless an unfinished twin has its key.
    """
    db = change.db
    rows = db.query(
        "SELECT id, state, unique_key FROM fusee_history NOT INDEXED WHERE id IN ? AND app = ? "
        "ORDER BY id FOR UPDATE",
        ids,
        change.app,
    )
    held = set(links.held_by(change, [row[0] for row in rows], links.BROKEN))
    if held and len(ids) == 1:
        sql = f"SELECT min(needs) FROM fusee_link WHERE job = ? AND met = {links.BROKEN}"
        raise UsageError(
            f"Job {ids[0]} waits for job {db.value(sql, ids[0])}, which failed or was cancelled. "
            "Retry that job, and this one follows."
        )
    rows = [row for row in rows if row[0] not in held]
    own_keys = {job: key.replace(keys.STARTED, keys.UNSTARTED) for job, _, key in rows if key}
    holders = twins.holders(change, list(own_keys.values()))
    done_by = {job: holders.setdefault(own_keys[job], job) if key else job for job, _, key in rows}
    revived = [job for job, by in done_by.items() if by == job]
    _revive(change, revived)
    db.update(
        "fusee_job", ["id", "unique_key"], [(j, own_keys[j]) for j in revived if j in own_keys]
    )
    links.release_satisfied(change, revived)
    while revived := links.mend(change, revived):
        _revive(change, revived)
    others = set(ids) - set(done_by) - held
    sleeping = [
        j for j in archive.lock(change, [*others, *done_by.values()]) if j.state == states.SCHEDULED
    ]
    waiting.postpone(change, [(job.id, job.gate) for job in sleeping], change.now, None)
    return {job.id: job.id for job in sleeping if job.id in others} | done_by


def _revive(change: Change, ids: list[int]) -> None:
    """Back from the history, to wait for their links and then be admitted like new jobs."""
    if not ids:
        return
    db, source = change.db, "FROM fusee_history NOT INDEXED WHERE id IN ?"
    for state, count in db.query(f"SELECT state, count(*) {source} GROUP BY state", ids):
        change.kept.count(state, -count)
    db.execute(
        f"INSERT INTO fusee_job ({_REVIVED}, state) SELECT {_REVIVED}, {states.WAITING} {source}",
        ids,
    )
    db.execute(f"DELETE {source}", ids)


def set_paused(change: Change, queue: str, paused: bool) -> None:
    row = (change.app, opts.JOB["queue"](queue, "The queue"), change.now if paused else 0)
    change.db.upsert("fusee_queue", ["app", "name", "paused"], [row])
    change.note(
        "", "paused" if paused else "resumed", f"queue {queue} {'paused' if paused else 'resumed'}"
    )
    change.signals = True


def paused_queues(db: Session, app: str) -> set[str]:
    return set(db.column("SELECT name FROM fusee_queue WHERE app = ? AND paused > 0", app))


def stop_requests(db: Session, app: str, owner: int) -> dict[int, str]:
    sql = (
        f"SELECT id, stop FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(states.RUNNING)} "
        "AND app = ? AND owner = ? AND stop IS NOT NULL"
    )
    return dict(db.query(sql, app, owner))
