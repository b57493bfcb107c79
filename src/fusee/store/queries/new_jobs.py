"""Finds ready jobs by their ids, without a pass over the index of lanes."""

import time
from collections import defaultdict

from fusee.model import states
from fusee.model.jobs.lanes import LaneStart
from fusee.store.db.dialects.base import Session
from fusee.store.queries.ready_lanes import FIRST_AND_LAST

MOST = 500  # rows that one read goes through
_NOTICEABLE = 0.0002  # seconds


def newest_id(db: Session) -> int:
    """The history comes first, so that the second search meets few rows that were deleted."""
    finished = db.value("SELECT max(id) FROM fusee_history") or 0
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id > ? ORDER BY id DESC LIMIT 1"
    return int(db.value(sql, finished) or finished)


def ready_after(db: Session, app: str, job: int) -> dict[int, LaneStart | None] | None:
    """By the key of each lane that has later jobs: where they begin, if they have one priority.

    None if there are too many to tell.
    """
    # With a condition on the state, PostgreSQL might use the index of lanes after all.
    rows = db.query(
        "SELECT id, app, state, lane_key, place FROM fusee_job NOT INDEXED WHERE id > ? "
        f"ORDER BY id LIMIT {MOST}",
        job,
    )
    if len(rows) == MOST:
        return None
    by_lane = defaultdict(list)
    for id, its_app, state, key, place in rows:
        if its_app == app and state == states.READY:
            by_lane[key].append(LaneStart(place, id))
    return {
        key: jobs[0] if len({one.place for one in jobs}) == 1 else None
        for key, jobs in by_lane.items()
    }


def is_index_slow(db: Session, app: str) -> bool:
    """Whether a search of the lanes costs as much again as a round trip, twice in a row."""

    def seconds(sql: str, *values: object) -> float:
        began = time.perf_counter()
        db.query(sql, *values)
        return time.perf_counter() - began

    round_trip = seconds("SELECT NOW")
    slow = round_trip + max(round_trip, _NOTICEABLE)
    return all(seconds(f"SELECT {FIRST_AND_LAST}", app, app) > slow for _ in range(2))
