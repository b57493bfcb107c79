"""Retries or cancels every job that a filter finds, in short transactions."""

from collections.abc import Callable, Sized
from functools import partial

from fusee.errors import UsageError
from fusee.model import states
from fusee.store.change import Change
from fusee.store.database import Database
from fusee.store.jobs import control
from fusee.store.queries.job_queries import Filter, find_ids

_BATCH = 500
_UNFINISHED = ("scheduled", "blocked", "ready", "running")  # in the order that jobs pass them


def retry(database: Database, wanted: Filter) -> int:
    """How many jobs run again. With no state given, the failed ones do."""
    state = wanted.state or ("scheduled" if wanted.retrying else "failed")
    ids = _find(database, wanted._replace(state=state))
    if state in _UNFINISHED[1:]:
        raise UsageError(
            f"A {state} job cannot be retried; give the state failed, cancelled, done or scheduled."
        )
    # A job may move on between the search and its batch, and must then not run once more.
    only = [number for number, name in states.NAMES.items() if name == state]
    return _in_batches(database, ids, partial(control.retry, only=only))


def cancel(database: Database, wanted: Filter, reason: str = control.BY_HAND) -> int:
    """How many unfinished jobs were cancelled. With no state given, running ones are too."""
    if wanted.state in [states.NAMES[state] for state in states.FINISHED]:
        raise UsageError(
            f"A {wanted.state} job cannot be cancelled; give one of {', '.join(_UNFINISHED)}."
        )
    if not any(wanted):
        raise UsageError(
            "With no filter every job would be cancelled; give a state, task or queue."
        )
    names = [wanted.state] if wanted.state else _UNFINISHED
    ids = [job for name in names for job in _find(database, wanted._replace(state=name))]
    # Later steps first: a step that an earlier one took with it would not be counted.
    ids = sorted(set(ids), reverse=True)
    return _in_batches(database, ids, partial(control.cancel, reason=reason))


def _find(database: Database, wanted: Filter) -> list[int]:
    return sorted(database.read(lambda db: find_ids(db, database.app, wanted)))


def _in_batches(
    database: Database, ids: list[int], work: Callable[[Change, list[int]], Sized]
) -> int:
    def count(batch: list[int]) -> int:
        return len(database.change(lambda change: work(change, batch)))

    return sum(count(ids[start : start + _BATCH]) for start in range(0, len(ids), _BATCH))
