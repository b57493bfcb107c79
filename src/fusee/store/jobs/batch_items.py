"""Finds the waiting items of one batch task in one lane, by their key."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fusee.model import states
from fusee.model.jobs.batches import batch_id
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.states import WaitReason
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import Front
from fusee.store.jobs.claims import NEXT_ATTEMPT

Key = int | None  # an item's limit key

# The first two conditions let SQLite see that its partial index applies.
_OF_LANE = (
    f"INDEXED BY fusee_job_batch WHERE batch = {{}} AND state <> {states.RUNNING} "
    "AND lane_key = {}"
)
_ITEMS = f"FROM fusee_job {_OF_LANE.format('?', '?')}"
# PostgreSQL takes no index hint, and sees no constant in `IS NULL`. This leaves it one choice.
_IN_ORDER = "ORDER BY wait_reason, state, lane_key, limit_key, place, id"


def _standing(reason: WaitReason | None) -> str:
    if reason is None:
        return f"wait_reason IS NULL AND state = {states.READY}"
    return f"wait_reason = {reason:d} AND state = {reason.state}"


class Filling(NamedTuple):
    items: int
    size: int  # of their arguments
    ends: int


class Items:
    """A `reason` of None stands for the items that are ready."""

    def __init__(self, db: Session, app: str, lane: Lane, task: str) -> None:
        self._db = db
        self._values = (batch_id(app, task), lane.key)

    def _where(self, reason: WaitReason | None, keys: Sequence[Key]) -> tuple[str, list[object]]:
        """Either all of the keys are None, or none is."""
        rows = f"{_ITEMS} AND {_standing(reason)}"
        if keys[0] is None:
            return f"{rows} AND limit_key IS NULL", [*self._values]
        if len(keys) == 1:  # so that the index gives the order
            return f"{rows} AND limit_key = ?", [*self._values, keys[0]]
        return f"{rows} AND limit_key IN ?", [*self._values, list(keys)]

    def exist(self, reason: WaitReason) -> bool:
        sql = f"SELECT 1 {_ITEMS} AND {_standing(reason)} {_IN_ORDER} LIMIT 1"
        return bool(self._db.query(sql, *self._values))

    def ids(
        self, reason: WaitReason | None, keys: Sequence[Key], limit: int
    ) -> list[tuple[int, Key]]:
        """Each with its key. It locks nothing."""
        if len(known := [key for key in keys if key is not None]) > 1:
            batch, lane = self._values
            rest = f"{_OF_LANE.format(batch, lane)} AND {_standing(reason)} AND limit_key = {{}}"
            front = Front("fusee_job", "id", f"{rest} {_IN_ORDER}")
            return [
                (job, key) for key, job in self._db.first_rows(front, "limit_key", known, limit)
            ]
        rows, values = self._where(reason, keys)
        return self._db.query(f"SELECT id, limit_key {rows} {_IN_ORDER} LIMIT ?", *values, limit)

    def count(self, reason: WaitReason | None, keys: Sequence[Key], limit: int) -> Counter[Key]:
        return Counter(key for _, key in self.ids(reason, keys, limit))

    def lock_first(self, reason: WaitReason | None, key: Key, limit: int) -> list[Claim]:
        rows, values = self._where(reason, [key])
        rest = f"{rows} {_IN_ORDER} LIMIT ? FOR UPDATE SKIP LOCKED"
        return self._db.records(Claim, NEXT_ATTEMPT, rest, *values, limit)

    def lock_ready(self, ids: list[int]) -> list[Claim]:
        rest = (
            f"FROM fusee_job NOT INDEXED WHERE id IN ? AND state = {states.READY} AND lane_key = ? "
            "ORDER BY place, id FOR UPDATE SKIP LOCKED"
        )
        return self._db.records(Claim, NEXT_ATTEMPT, rest, ids, self._values[1]) if ids else []

    def filling(self, keys: Sequence[Key]) -> dict[Key, Filling]:
        """For those of the keys that have items waiting for their batch to fill."""
        if not self.exist(WaitReason.BATCH):
            return {}
        rows, values = self._where(WaitReason.BATCH, keys)
        sql = f"SELECT limit_key, count(*), sum(size), min(due) {rows} GROUP BY limit_key"
        found = self._db.query(sql, *values)
        return {key: Filling(items, int(size), ends) for key, items, size, ends in found}

    def have_waited(self, ids: list[int]) -> set[int]:
        sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? AND batch_ends = due"
        return set(self._db.column(sql, ids)) if ids else set()
