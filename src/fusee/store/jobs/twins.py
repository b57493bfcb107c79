"""The rule for jobs that are unique until started.

At its claim such a job's key changes its last character, which makes room for one successor. The
successor never runs beside it. If the earlier job is only waiting again, after a failure or a
crash, the successor takes its place when it comes to start, since it does the same work.

Any other unique job makes room for a successor when it is cancelled while it runs.
"""

from collections.abc import Iterable

from fusee.model import states
from fusee.model.keys import ENDING, FREED, STARTED, UNSTARTED, as_enqueued
from fusee.model.outcome import Claim
from fusee.store.change import Change
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import archive, links, waiting
from fusee.timing.moments import SECOND

BEHIND = "waits for its running twin to end"
_BY_KEY = "FROM fusee_job INDEXED BY fusee_job_unique WHERE unique_key IN ?"


def clear_way(change: Change, successors: list[Claim]) -> set[int]:
    """The ids that are no longer ready: successors put off, and the twins that were replaced."""
    by_key = {f"{(claim.unique_key or '')[:-1]}{STARTED}": claim for claim in successors}
    earlier = dict(change.db.query(f"SELECT id, unique_key {_BY_KEY}", list(by_key)))
    if not earlier:
        return set()
    gone = change.db.column(
        "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? "
        f"AND state <> {states.RUNNING} FOR UPDATE SKIP LOCKED",
        list(earlier),
    )
    for job in gone:
        heir = by_key[earlier.pop(job)].id
        give_way(change, job, heir, f"replaced by job {heir}, which has the same unique key")
    behind = [(by_key[key].id, by_key[key].gate) for key in earlier.values()]
    waiting.postpone(change, behind, change.now + SECOND, BEHIND)  # `wake` usually comes sooner
    return {*gone, *(job for job, _ in behind)}


def mark_ending(change: Change, running: list[int]) -> None:
    """A call that met one of these cancelled jobs would be lost with it."""
    sql = "SELECT id, unique_key FROM fusee_job NOT INDEXED WHERE id IN ? AND stop IS NULL"
    held = [(job, key) for job, key in change.db.query(sql, running) if key and key[-1] != STARTED]
    change.db.update("fusee_job", ["id", "unique_key"], [(job, ENDING + key) for job, key in held])


def wait_for_ending(change: Change, claims: list[Claim]) -> set[int]:
    """Puts off the jobs whose cancelled twins are not dead yet, and gives their ids."""
    ending = change.db.column(
        "SELECT unique_key FROM fusee_job INDEXED BY fusee_job_unique "
        "WHERE unique_key > ? AND unique_key < ?",
        ENDING,
        chr(ord(ENDING) + 1),
    )
    taken = {key.removeprefix(ENDING) for key in ending}
    behind = [(claim.id, claim.gate) for claim in claims if claim.unique_key in taken]
    waiting.postpone(change, behind, change.now + SECOND, BEHIND)
    return {job for job, _ in behind}


def expired(change: Change, keys: list[str]) -> dict[int, str]:
    sql = f"SELECT id, unique_key {_BY_KEY} AND expires + 0 <= ?"
    return dict(change.db.query(sql, keys, change.now)) if keys else {}


def free_expired(db: Session, held: dict[int, str]) -> None:
    """Takes the keys from jobs that only wait to be cancelled, since a twin would go with them."""
    sql = "UPDATE fusee_job NOT INDEXED SET unique_key = ? WHERE id = ? AND state <> ?"
    for job, key in sorted(held.items()):
        db.execute(sql, f"{key}{FREED}{job}", job, states.RUNNING)


def mark_started(change: Change, claims: list[Claim]) -> None:
    change.db.execute(
        f"UPDATE fusee_job NOT INDEXED SET unique_key = REPLACE(unique_key, '{UNSTARTED}', "
        f"'{STARTED}') WHERE id IN ?",
        [claim.id for claim in claims],
    )


def wake(change: Change, ended: Iterable[Claim]) -> None:
    """Lets the successors of jobs that have stopped running go at once."""
    keys = [
        as_enqueued(key)
        for claim in ended
        if (key := claim.unique_key) and (key[0] == ENDING or key[-1] in (STARTED, UNSTARTED))
    ]
    if keys:
        rows = change.db.query(
            f"SELECT id, gate {_BY_KEY} AND state + 0 = {states.SCHEDULED} AND error = ? "
            "FOR UPDATE SKIP LOCKED",
            keys,
            BEHIND,
        )
        waiting.postpone(change, rows, change.now, None)


def stop_waiting(change: Change, ids: list[int]) -> None:
    """These jobs have a time of their own now, which the end of a twin must not bring forward."""
    sql = "UPDATE fusee_job NOT INDEXED SET error = NULL WHERE id IN ? AND error = ?"
    change.db.execute(sql, ids, BEHIND)


def holders(change: Change, keys: list[str], lock: bool = False) -> dict[str, int]:
    sql = f"SELECT unique_key, id {_BY_KEY}{' FOR UPDATE' * lock}"
    return dict(change.db.query(sql, keys)) if keys else {}


def give_way(change: Change, job: int, twin: int, reason: str) -> None:
    """Cancels a job whose work its twin does. Whatever waited for it waits for the twin."""
    locked = archive.lock(change, [job, twin])
    if any(one.id == twin for one in locked):
        links.hand_over(change, {job: twin})
    archive.end_waiting(change, [one for one in locked if one.id == job], states.CANCELLED, reason)


def duplicate_of(job: int) -> str:
    return f"not run: job {job} has the same unique key and is unfinished"
