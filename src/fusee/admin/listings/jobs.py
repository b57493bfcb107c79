"""Jobs and their attempts as records, and what an operator does to them."""

from collections.abc import Sequence

from fusee.admin.listings import steps
from fusee.admin.listings.records import Record, decoded, iso, progress, text_of
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model import states
from fusee.model.states import EndReason, WaitReason
from fusee.store import bulk
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import restarts
from fusee.store.queries import job_lists, job_queries, live_nodes
from fusee.store.queries.job_queries import AttemptRow, JobRow
from fusee.store.queries.job_queries import Filter as Filter
from fusee.store.queries.shown_jobs import shown


def reason_name(reasons: type[WaitReason | EndReason], number: int | None) -> str | None:
    """A later release may have written a reason that this one does not know."""
    if number is None:
        return None
    try:
        return reasons(number).name.lower()
    except ValueError:
        return "unknown"


def record(stored: JobRow) -> Record:
    row = shown(stored)
    return {
        "id": row.id,
        "task": text_of(row.task),
        "queue": text_of(row.queue) or opts.default("queue"),
        "state": states.NAMES.get(row.state, "unknown"),
        "wait_reason": reason_name(WaitReason, row.wait_reason),
        "end_reason": reason_name(EndReason, row.end_reason),
        "replaced_by": row.replaced_by,
        "priority": row.priority if isinstance(row.priority, int) else 0,
        "attempts": row.attempts,
        "created": iso(row.created),
        "due": iso(row.due),
        "started": iso(row.started),
        "finished": iso(row.finished),
        "node": row.owner,
        "host": row.host,
        "error": text_of(row.error),
        "args": decoded(row.args),
        "result": decoded(row.result),
        "meta": decoded(row.meta) or {},
    }


def records(db: Session, app: str, rows: Sequence[JobRow]) -> list[Record]:
    """A job stays `running` until a live node takes it back, so these say if its own is gone."""
    running = [row for row in rows if row.state == states.RUNNING]
    able = live_nodes.able_to_run(db, app) if running else set()
    lost = {row.id for row in running if row.owner not in able}
    return [record(row) | {"cut_off": row.id in lost} for row in rows]


def attempt_record(row: AttemptRow) -> Record:
    return {
        "number": row.number,
        "node": row.owner,
        "host": row.host,
        "started": iso(row.started),
        "finished": iso(row.finished),
        "outcome": row.outcome or "running",
        "exit_code": row.exit_code,
        "error": row.error,
        "heartbeat": iso(row.beat),
        "note": row.note,
        "progress": progress(row.done, row.total),
        "output": text_of(bytes(row.output or b"")),
    }


def listed(
    database: Database, wanted: Filter, limit: int | None = 50, offset: int = 0
) -> list[Record]:
    """Long arguments and results come as text, cut to their start."""
    rows = database.read(lambda db: job_lists.find(db, database.app, wanted, limit, offset))
    return database.read(lambda db: records(db, database.app, rows))


def these(database: Database, ids: list[int]) -> list[Record]:
    """As in a listing. One that has been pruned is left out."""
    return database.read(lambda db: records(db, database.app, job_queries.these(db, ids)))


def get(database: Database, job: int) -> Record:
    """The whole job, with its attempts under `history` and the jobs it waits for under `needs`."""

    def read(db: Session) -> Record:
        row = job_queries.get(db, database.app, job)
        return records(db, database.app, [row])[0] | {
            "needs": [{"id": other, "done": done} for other, done in job_queries.needs(db, job)],
            "history": [attempt_record(one) for one in job_queries.attempts(db, row)],
            **steps.of_job(db, row),
        }

    return database.read(read)


def summary(database: Database, job: int) -> Record:
    return record(database.read(lambda db: job_queries.get(db, database.app, job, whole=False)))


def state(database: Database, job: int) -> str:
    return str(summary(database, job)["state"])


def retry(
    database: Database, job: int, *, from_start: bool = False, from_step: str | None = None
) -> int:
    """The job that now does its work: itself, or an unfinished job with its unique key."""
    state(database, job)  # raises NotFound
    if from_start and from_step is not None:
        raise UsageError("A retry begins at the start or at a step; give only one of them.")

    def run_again(change: Change) -> dict[int, int]:
        if from_step is not None:
            return restarts.from_step(change, [job], from_step)
        return (restarts.from_start if from_start else control.retry)(change, [job])

    if found := database.change(run_again).get(job):
        return found
    raise UsageError(
        f"Job {job} is {state(database, job)}; only a finished job, or one that waits for its "
        "time, can be retried."
    )


def cancel(database: Database, job: int) -> str:
    """Its state afterwards, which is still `running` until its node has ended it."""
    state(database, job)
    if not database.change(lambda change: control.cancel(change, [job])):
        raise UsageError(
            f"Job {job} is already {state(database, job)}; only an unfinished job can be cancelled."
        )
    return state(database, job)


def retry_matching(
    database: Database, wanted: Filter, dry_run: bool = False, *, from_start: bool = False
) -> int:
    """How many were retried, in short transactions. Without a state it takes failed jobs."""
    if dry_run:
        return _count(database, wanted, ["scheduled" if wanted.retrying else "failed"])
    return bulk.retry(database, wanted, from_start=from_start)


def cancel_matching(database: Database, wanted: Filter, dry_run: bool = False) -> int:
    """How many were cancelled. Without a state it takes every unfinished job, running ones too."""
    return _count(database, wanted, bulk.UNFINISHED) if dry_run else bulk.cancel(database, wanted)


def cancel_all(database: Database) -> int:
    """Apart from `cancel_matching`, which refuses an empty filter as a likely mistake."""
    return sum(bulk.cancel(database, Filter(state=name)) for name in bulk.UNFINISHED)


def _count(database: Database, wanted: Filter, usual: Sequence[str]) -> int:
    each = [wanted._replace(state=name) for name in ([wanted.state] if wanted.state else usual)]
    return database.read(
        lambda db: sum(len(job_lists.find_ids(db, database.app, one)) for one in each)
    )
