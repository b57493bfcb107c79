"""The rule for jobs that are unique until started.

At its claim such a job's key changes its last character, which makes room for one successor. The
successor never runs beside it. If the earlier job is only waiting again, after a failure or a
crash, the successor takes its place when it comes to start, since it does the same work.
"""

from collections.abc import Iterable

from fusee.model import states
from fusee.model.keys import STARTED, UNSTARTED
from fusee.model.outcome import Claim
from fusee.store import archive, waiting
from fusee.store.change import Change
from fusee.timing.moments import SECOND

BEHIND = "waits for its running twin to end"
_BY_KEY = "FROM fusee_job INDEXED BY fusee_job_unique WHERE unique_key IN ?"


def clear_way(change: Change, successors: list[Claim]) -> set[int]:
    """The ids that are no longer ready: successors put off, and the twins that were replaced."""
    by_key = {f"{(claim.unique_key or '')[:-1]}{STARTED}": claim for claim in successors}
    earlier = dict(change.db.query(f"SELECT id, unique_key {_BY_KEY}", list(by_key)))
    if not earlier:
        return set()
    gone = set()
    for row in change.db.query(
        f"SELECT {archive.WAITING_COLUMNS} FROM fusee_job NOT INDEXED WHERE id IN ? "
        f"AND state <> {states.RUNNING} FOR UPDATE SKIP LOCKED",
        list(earlier),
    ):
        twin = archive.Waiting(*row)
        reason = f"replaced by job {by_key[earlier.pop(twin.id)].id}, which has the same unique key"
        archive.end_waiting(change, [twin], states.CANCELLED, reason)
        gone.add(twin.id)
    behind = [(by_key[key].id, by_key[key].gate) for key in earlier.values()]
    waiting.postpone(change, behind, change.now + SECOND, BEHIND)  # `wake` usually comes sooner
    return gone | {job for job, _ in behind}


def mark_started(change: Change, claims: list[Claim]) -> None:
    change.db.execute(
        f"UPDATE fusee_job NOT INDEXED SET unique_key = REPLACE(unique_key, '{UNSTARTED}', "
        f"'{STARTED}') WHERE id IN ?",
        [claim.id for claim in claims],
    )


def wake(change: Change, ended: Iterable[Claim]) -> None:
    """Lets the successors of jobs that have stopped running go at once."""
    keys = [
        c.unique_key for c in ended if c.unique_key and c.unique_key[-1] in (STARTED, UNSTARTED)
    ]
    if keys:
        rows = change.db.query(
            f"SELECT id, gate {_BY_KEY} AND state + 0 = {states.SCHEDULED} AND error = ? FOR "
            "UPDATE SKIP LOCKED",
            [key[:-1] + UNSTARTED for key in keys],
            BEHIND,
        )
        waiting.postpone(change, rows, change.now, None)


def holders(change: Change, keys: list[str]) -> dict[str, int]:
    return dict(change.db.query(f"SELECT unique_key, id {_BY_KEY}", keys)) if keys else {}


def duplicate_of(job: int) -> str:
    return f"not run: job {job} has the same unique key and is unfinished"
