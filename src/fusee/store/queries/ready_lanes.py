"""Lists the lanes that have a ready job, with one index lookup for each."""

from collections.abc import Iterable
from functools import cache

from fusee.model import states
from fusee.model.jobs.lanes import (
    COMMON_KEYS,
    KEYS_OF_NAMES,
    LANE_FACTS,
    UNADMITTED,
    Lane,
    keys_of_name,
)
from fusee.store.db.dialects.base import Session

READY_ROWS = f"FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} AND app = ?"
FIRST_AND_LAST = (
    f"(SELECT lane_key {READY_ROWS} ORDER BY lane_key LIMIT 1), "
    f"(SELECT lane_key {READY_ROWS} ORDER BY lane_key DESC LIMIT 1)"
)
_MOST_AT_ONCE = 128
_MOST_REMEMBERED = 100_000


class ReadyLanes:
    """It remembers the lanes that it last saw, and so mostly needs only one statement."""

    def __init__(self, app: str) -> None:
        self._app = app
        self._by_key = {UNADMITTED.key: UNADMITTED}
        self._last_seen: list[int] = []
        self._ranges = [range(KEYS_OF_NAMES.start, COMMON_KEYS.stop)]

    def keep_to(self, names: Iterable[str]) -> None:
        """From now on it passes over the lanes that are for one other host or label."""
        self._ranges = [COMMON_KEYS, *map(keys_of_name, names)]

    def without_reading(self, first: int, last: int | None) -> list[Lane]:
        """The one lane that there is, if `FIRST_AND_LAST` show that; else nothing."""
        return [self._by_key[first]] if first == last and first in self._by_key else []

    def read(self, db: Session, is_again: bool = False) -> list[Lane]:
        """In the order of their keys."""
        keys: set[int] = set()
        asked: set[int] = set()
        unasked = [*(wanted.start - 1 for wanted in self._ranges), *self._last_seen]
        while unasked:
            asked.update(unasked)
            for start in range(0, len(unasked), _MOST_AT_ONCE):
                keys.update(self._next_keys(db, unasked[start : start + _MOST_AT_ONCE]))
            unasked = list(keys - asked)
        self._last_seen = sorted(keys)
        lanes = [lane for key in self._last_seen if (lane := self._lane_of(db, key))]
        # A lane that another node has just emptied may have had its jobs moved to a new one.
        return lanes if len(lanes) == len(keys) or is_again else self.read(db, is_again=True)

    def _next_keys(self, db: Session, keys: list[int]) -> list[int]:
        # Padded to a power of two, so that few statements have to be prepared.
        count = 1 << (len(keys) - 1).bit_length()
        padded = keys + keys[-1:] * (count - len(keys))
        [row] = db.query(_next_keys_sql(count), *(v for key in padded for v in (self._app, key)))
        found = {key for key in row if key is not None}
        return [key for key in found if any(key in wanted for wanted in self._ranges)]

    def _lane_of(self, db: Session, key: int) -> Lane | None:
        if key not in self._by_key:
            sql = f"SELECT {LANE_FACTS} {READY_ROWS} AND lane_key = ? ORDER BY place, id LIMIT 1"
            if not (rows := db.query(sql, self._app, key)):
                return None  # another node has just emptied it
            if len(self._by_key) > _MOST_REMEMBERED:
                self._by_key.clear()
            self._by_key[key] = Lane.of_row(*rows[0])
        return self._by_key[key]


@cache
def _next_keys_sql(count: int) -> str:
    one = f"(SELECT lane_key {READY_ROWS} AND lane_key > ? ORDER BY lane_key LIMIT 1)"
    return f"SELECT {', '.join([one] * count)}"
