"""Inserts the jobs that a command has asked for, in the transaction that records its outcome.

They are inserted by name, so admission completes them as it does the rows of any other program.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

import msgspec

from fusee.model import states
from fusee.model.calls import keys
from fusee.model.calls.keys import CallKeys
from fusee.model.declarations.tasks import item_task_name
from fusee.model.jobs.outcome import Outcome
from fusee.model.jobs.settle import Settled
from fusee.store.jobs.change import Change
from fusee.store.jobs.insert import Draft, insert_jobs
from fusee.timing.moments import SECOND

# A job's end is timed by its node, whose idea of the database's clock may be off by a little.
_CLOCK_MARGIN = SECOND // 10


def insert(change: Change, settled: Sequence[Settled], claimed_at: Callable[[int], int]) -> None:
    for attempt, outcome, after in settled:
        if outcome.further:  # Its work is done, even if its loop was stopped meanwhile.
            _insert_asked_for(change, outcome, attempt.claim.meta)
        if outcome.poll_rows and after.state != states.CANCELLED:
            task = item_task_name(attempt.claim.task)
            _insert_polled(change, task, outcome, claimed_at(attempt.claim.id))


def _insert_asked_for(change: Change, outcome: Outcome, parent_meta: str | None) -> None:
    for (task, text), alike in groupby(outcome.further or (), lambda job: (job.task, job.options)):
        options = msgspec.json.decode(text)
        if outcome.secret:
            options["secret"] = [*(options.get("secret") or ()), *outcome.secret]
        if parent_meta:
            options["meta"] = msgspec.json.decode(parent_meta) | (options.get("meta") or {})
        insert_jobs(change.db, Draft(change.app, task, None, options), [job.args for job in alike])
    _announce(change)


def _insert_polled(change: Change, task: str, outcome: Outcome, poll_began: int) -> None:
    args_by_key: dict[str, str] = {}
    for row in outcome.poll_rows or ():
        args_by_key.setdefault(keys.unique_key(change.app, task, row.key), row.args)
    for key in _taken(change, list(args_by_key), poll_began):
        args_by_key.pop(key, None)
    if args_by_key:
        call_keys = [CallKeys(unique=key) for key in args_by_key]
        draft = Draft(change.app, task, None, {"secret": outcome.secret})
        insert_jobs(change.db, draft, list(args_by_key.values()), call_keys)
        _announce(change)


def _taken(change: Change, unique_keys: list[str], poll_began: int) -> list[str]:
    """The keys that need no new job: those with one that is unfinished, has failed, or has ended
    since the poll began, when its row may still have been pending.

    The history is read second, so that a job which finishes meanwhile is seen in one of the two.
    """
    unfinished = change.db.column(
        "SELECT unique_key FROM fusee_job INDEXED BY fusee_job_unique WHERE unique_key IN ?",
        unique_keys,
    )
    rest = list(set(unique_keys).difference(unfinished))
    # The upper bound keeps a clock that was stepped back from hiding rows for the step's length.
    return unfinished + change.db.column(
        "SELECT unique_key FROM fusee_history INDEXED BY fusee_history_unique "
        f"WHERE unique_key IN ? AND (state = {states.FAILED} OR finished BETWEEN ? AND ?)",
        rest,
        poll_began - _CLOCK_MARGIN,
        change.now + 60 * SECOND,
    )


def _announce(change: Change) -> None:
    change.readied = True
    change.db.announce()
