"""Retries or cancels any number of jobs, in short transactions."""

from collections.abc import Callable, Collection, Iterable, Sized

from fusee.errors import UsageError
from fusee.model import states
from fusee.store.database import Database
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import restarts
from fusee.store.queries.job_lists import find_ids
from fusee.store.queries.job_queries import Filter

_BATCH = 500
UNFINISHED = [states.NAMES[state] for state in states.UNFINISHED]  # in the order that jobs pass


def retry(database: Database, wanted: Filter, *, from_start: bool = False) -> int:
    """How many jobs run again. With no state given, the failed ones do."""
    state = wanted.state or ("scheduled" if wanted.retrying else "failed")
    ids = _find(database, wanted._replace(state=state))
    if state in UNFINISHED[1:]:
        raise UsageError(
            f"A {state} job cannot be retried; give the state failed, cancelled, done or scheduled."
        )
    # A job may move on between the search and its batch, and must then not run once more.
    only = [number for number, name in states.NAMES.items() if name == state]
    return retry_these(database, ids, only, from_start=from_start)


def retry_these(
    database: Database,
    ids: Iterable[int],
    only: Collection[int],
    as_of: int | None = None,
    *,
    from_start: bool = False,
) -> int:
    """With `as_of`, a job that has started or finished since then is passed over."""
    run_again = restarts.from_start if from_start else control.retry

    def retry_batch(change: Change, batch: list[int]) -> Sized:
        moved = {} if as_of is None else control.moved_since(change, batch, as_of)
        return run_again(change, [job for job in batch if job not in moved], only=only)

    # Earlier steps go first, so that later ones find them running again.
    return _in_batches(database, sorted(ids), retry_batch)


def cancel(database: Database, wanted: Filter) -> int:
    """How many unfinished jobs were cancelled. With no state given, running ones are too."""
    if wanted.state in [states.NAMES[state] for state in states.FINISHED]:
        raise UsageError(
            f"A {wanted.state} job cannot be cancelled; give one of {', '.join(UNFINISHED)}."
        )
    if not any(wanted):
        raise UsageError(
            "With no filter every job would be cancelled; give a state, task or queue."
        )
    names = [wanted.state] if wanted.state else UNFINISHED
    ids = [job for name in names for job in _find(database, wanted._replace(state=name))]
    return cancel_these(database, ids)


def cancel_these(database: Database, ids: Iterable[int], as_of: int | None = None) -> int:
    """With `as_of`, a job that has started since then and is running is left to run."""

    def cancel_batch(change: Change, batch: list[int]) -> Sized:
        moved = {} if as_of is None else control.moved_since(change, batch, as_of)
        return control.cancel(change, [job for job in batch if moved.get(job) != states.RUNNING])

    # Later steps go first: one that an earlier step took with it would not be counted.
    return _in_batches(database, sorted(set(ids), reverse=True), cancel_batch)


def _find(database: Database, wanted: Filter) -> list[int]:
    return database.read(lambda db: find_ids(db, database.app, wanted))


def _in_batches(
    database: Database, ids: list[int], work: Callable[[Change, list[int]], Sized]
) -> int:
    def count(batch: list[int]) -> int:
        return len(database.change(lambda change: work(change, batch)))

    return sum(count(ids[start : start + _BATCH]) for start in range(0, len(ids), _BATCH))
