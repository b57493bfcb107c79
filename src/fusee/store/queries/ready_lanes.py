"""Lists the lanes that have a ready job, with one index lookup for each."""

import time
from bisect import bisect_right
from collections.abc import Collection, Iterable
from functools import cache
from operator import attrgetter

from fusee.model import states
from fusee.model.jobs.lanes import LANE_FACTS, UNADMITTED, Lane, keys_to_serve
from fusee.model.nodes.hosts import Placement
from fusee.store.db.dialects.base import Session

READY_ROWS = f"FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} AND app = ?"
# The end of a SELECT. While an old snapshot is open, the index keeps an entry for each job that has
# started since, and a search that finds nothing reads them all. So it is not made twice. The outer
# LIMIT keeps a planner from copying the subquery to both places that use it.
FIRST_AND_LAST = f"""CASE WHEN last_lane IS NOT NULL
  THEN (SELECT lane_key {READY_ROWS} ORDER BY lane_key LIMIT 1) END, last_lane
FROM (SELECT (SELECT lane_key {READY_ROWS} ORDER BY lane_key DESC LIMIT 1) AS last_lane
  LIMIT 1) AS ready"""
_MOST_AT_ONCE = 128
_MOST_REMEMBERED = 100_000
_MANY_PAUSED = 32  # lanes


class ReadyLanes:
    """It remembers the lanes that it last saw, and so mostly needs only one statement."""

    def __init__(self, app: str) -> None:
        self._app = app
        self._by_key = {UNADMITTED.key: UNADMITTED}
        self._last_stops: dict[bool, set[int]] = {True: set(), False: set()}  # by `is_whole`
        self._names: Collection[str] | None = None
        self._all_ranges = self._ranges = keys_to_serve(None, None)
        self._paused: Collection[str] = ()
        self._usual: Collection[str] = ()
        self._narrow_for = 0.0
        self.narrow_until = 0.0  # on the monotonic clock
        self.placements_seen: set[Placement] = set()  # the `hosts` of jobs, other than runs

    def keep_to(self, names: Collection[str] | None, queues: Iterable[str] | None) -> None:
        """From now on it passes over the lanes of other queues, and of one other host or label."""
        self._names, self._all_ranges = names, keys_to_serve(names, queues)
        self.narrow_until = 0.0

    def pass_over(self, paused: Collection[str], usual: Collection[str], seconds: float) -> None:
        """Paused queues lie scattered in the index, and each takes a lookup.

        So for `seconds` after a read that has met many, it reads only the `usual` queues, and the
        others in which it has ever seen a job.
        """
        self._paused, self._usual, self._narrow_for = paused, usual, seconds
        self.narrow_until = 0.0

    def without_reading(self, first: int, last: int | None) -> list[Lane]:
        """The one lane that there is, if `FIRST_AND_LAST` show that; else nothing."""
        return [self._by_key[first]] if first == last and first in self._by_key else []

    def read(self, db: Session, is_again: bool = False) -> list[Lane]:
        """In the order of their keys."""
        began = time.monotonic()
        is_whole = began >= self.narrow_until
        if is_whole:
            self._ranges = self._all_ranges
        keys = self._ready_keys(db, is_whole)
        lanes = self.with_keys(db, keys)
        if is_whole and sum(lane.queue in self._paused for lane in lanes) >= _MANY_PAUSED:
            self._narrow(until=began + self._narrow_for)
        # A lane that another node has just emptied may have had its jobs moved to a new one.
        return lanes if len(lanes) == len(keys) or is_again else self.read(db, is_again=True)

    def with_keys(self, db: Session, keys: Iterable[int]) -> list[Lane]:
        return [lane for key in keys if (lane := self._lane_of(db, key))]

    def _narrow(self, until: float) -> None:
        queues = {lane.queue for lane in self._by_key.values()}.union(self._usual)
        self._ranges = keys_to_serve(self._names, queues.difference(self._paused))
        self.narrow_until = until

    def _ready_keys(self, db: Session, is_whole: bool) -> list[int]:
        """It asks for the next key after each stop, and each answer gives a further stop."""
        keys: set[int] = set()
        stops: set[int] = set()
        asked: set[int] = set()
        unasked = list({self._ranges[0].start - 1, *self._last_stops[is_whole]})
        while unasked:
            asked.update(unasked)
            for start in range(0, len(unasked), _MOST_AT_ONCE):
                for key in self._next_keys(db, unasked[start : start + _MOST_AT_ONCE]):
                    wanted = self._range_from(key)
                    if wanted is None:
                        continue
                    if key in wanted:
                        keys.add(key)
                    stops.add(max(key, wanted.start - 1))
            unasked = list(stops - asked)
        self._last_stops[is_whole] = stops
        return sorted(keys)

    def _range_from(self, key: int) -> range | None:
        """The wanted range that holds the key, or else the first one above it."""
        index = bisect_right(self._ranges, key, key=attrgetter("stop"))
        return self._ranges[index] if index < len(self._ranges) else None

    def _next_keys(self, db: Session, keys: list[int]) -> list[int]:
        # Padded to a power of two, so that few statements have to be prepared.
        count = 1 << (len(keys) - 1).bit_length()
        padded = keys + keys[-1:] * (count - len(keys))
        [row] = db.query(_next_keys_sql(count), *(v for key in padded for v in (self._app, key)))
        return [key for key in row if key is not None]

    def _lane_of(self, db: Session, key: int) -> Lane | None:
        if key not in self._by_key:
            sql = f"SELECT {LANE_FACTS} {READY_ROWS} AND lane_key = ? ORDER BY place, id LIMIT 1"
            if not (rows := db.query(sql, self._app, key)):
                return None  # another node has just emptied it
            if len(self._by_key) > _MOST_REMEMBERED:
                self._by_key.clear()
            lane = self._by_key[key] = Lane.of_row(*rows[0])
            if lane.hosts and not lane.is_reserved:
                self.placements_seen.add(lane.hosts)
        return self._by_key[key]


@cache
def _next_keys_sql(count: int) -> str:
    one = f"(SELECT lane_key {READY_ROWS} AND lane_key > ? ORDER BY lane_key LIMIT 1)"
    return f"SELECT {', '.join([one] * count)}"
