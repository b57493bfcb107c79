"""Finds the job that holds a unique key, and merges further calls into it.

A key's holder is the one unfinished job that has `holds_key` set; a unique index sees to that.
rules/uniqueness.py says when a job takes its key and when it gives it up.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fusee.model import states
from fusee.model.calls.keys import CallKeys
from fusee.model.states import WaitReason
from fusee.store.db.dialects.base import Session

_LOOKUP = 5000  # keys in one statement


class Holder(NamedTuple):
    unique_key: str
    id: int
    state: int
    wait_reason: int | None
    expires: int | None
    started: int | None

    def has_expired(self, now: int) -> bool:
        return self.state != states.RUNNING and self.expires is not None and self.expires <= now

    def outlasts(self, expires: int | None) -> bool:
        return self.expires is None or (expires is not None and self.expires >= expires)


def holders(db: Session, keys: list[str], *, lock: bool = False) -> dict[str, Holder]:
    sql = (
        f"SELECT {', '.join(Holder._fields)} FROM fusee_job INDEXED BY fusee_job_unique "
        f"WHERE holds_key = 1 AND unique_key IN ?{' FOR UPDATE' if lock else ''}"
    )
    found = {}
    for start in range(0, len(keys), _LOOKUP):
        found.update({row[0]: Holder(*row) for row in db.query(sql, keys[start : start + _LOOKUP])})
    return found


def in_use(db: Session, calls: Sequence[CallKeys]) -> list[str]:
    """Each call's key; or its key under an earlier name of its task, if a job still holds that."""
    current = [call.unique or "" for call in calls]
    if not calls[0].former:
        return current
    former = [key for call in calls for key in call.former]
    # A caller's own snapshot may be old.
    if db.may_only_insert:
        held = db.read_elsewhere(lambda own: holders(own, former))
    else:
        held = holders(db, former)
    return [
        next((key for key in call.former if key in held), own_key)
        for call, own_key in zip(calls, current, strict=True)
    ]


def insert_or_merge(
    db: Session, shared: Mapping[str, Any], columns: list[str], rows: list[Any]
) -> list[int]:
    """Inserts the rows whose key, their last column, is free. Gives each row's holder."""
    expires = shared.get("expires")
    missing = {row[-1]: row for row in reversed(rows)}  # the first of each key stands
    ids: dict[str, int] = {}
    while missing:  # again for a key whose holder has finished or expired
        fresh: list[Any] = [row for row in rows if missing.get(row[-1]) is row]
        db.insert("fusee_job", columns, fresh, shared={**shared, "holds_key": 1}, ignore=True)
        found = holders(db, list(missing))
        # A holder with this very expiry is the job that was just inserted, even if it is too late.
        others = [
            key
            for key, holder in found.items()
            if holder.expires != expires or holder.wait_reason == WaitReason.RETRY
        ]
        if others:
            for key in others:
                del found[key]
            found |= _merge_into_unexpired(db, others, expires)
        for key, holder in found.items():
            ids[key] = holder.id
            del missing[key]
    return [ids[row[-1]] for row in rows]


def _merge_into_unexpired(db: Session, keys: list[str], expires: int | None) -> dict[str, Holder]:
    found, now = holders(db, keys, lock=True), db.now()
    release(db, [holder.id for holder in found.values() if holder.has_expired(now)])
    live = {key: holder for key, holder in found.items() if not holder.has_expired(now)}
    merge(db, [(holder, expires) for holder in live.values()], now)
    return live


def merge(db: Session, calls: Sequence[tuple[Holder, int | None]], now: int) -> None:
    """Makes each locked holder stand for a further call, which has the given expiry.

    The holder then lasts as long as that call would have, and stops waiting for a retry.
    """
    extended: dict[int, Holder] = {}
    for holder, expires in calls:
        if not extended.get(holder.id, holder).outlasts(expires):
            extended[holder.id] = holder._replace(expires=expires)
    db.update("fusee_job", ["id", "expires"], [(job, one.expires) for job, one in extended.items()])
    retrying = {holder.id for holder, _ in calls if holder.wait_reason == WaitReason.RETRY}
    db.update("fusee_job", ["id", "due", "waiting_since"], [(job, now, now) for job in retrying])


def take(db: Session, keys: Mapping[int, str]) -> None:
    """Makes each job its key's holder. If another has been quicker, the transaction runs again."""
    rows = [(job, key, 1) for job, key in keys.items()]
    db.update("fusee_job", ["id", "unique_key", "holds_key"], rows)


def release(db: Session, ids: list[int]) -> None:
    """The jobs keep their keys, but no further call is merged into them."""
    if ids:
        db.send("UPDATE fusee_job NOT INDEXED SET holds_key = NULL WHERE id IN ?", ids)
