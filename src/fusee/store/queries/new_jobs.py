"""The reads by which a node avoids passes over the index of lanes, while those are slow."""

import time
from collections import defaultdict

from fusee.model import states
from fusee.model.jobs.lanes import Position
from fusee.store.db.dialects.base import Session
from fusee.store.queries.ready_lanes import FIRST_AND_LAST, READY_ROWS

MOST = 500  # rows that one read goes through
_NOTICEABLE = 0.0002  # seconds


def newest_id(db: Session) -> int:
    """The history comes first, so that the second search meets few rows that were deleted."""
    finished = db.value("SELECT max(id) FROM fusee_history") or 0
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id > ? ORDER BY id DESC LIMIT 1"
    return int(db.value(sql, finished) or finished)


def ready_after(db: Session, app: str, job: int) -> dict[int, list[Position]] | None:
    """The later jobs that are ready, by lane key, in order. None if there are too many."""
    # With a condition on the state, PostgreSQL might use the index of lanes after all.
    rows = db.query(
        "SELECT place, id, app, state, lane_key FROM fusee_job NOT INDEXED WHERE id > ? "
        f"ORDER BY id LIMIT {MOST}",
        job,
    )
    if len(rows) == MOST:
        return None
    by_lane = defaultdict(list)
    for place, later, its_app, state, key in sorted(rows):
        if its_app == app and state == states.READY:
            by_lane[key].append(Position(place, later))
    return dict(by_lane)


def first_of_lane(db: Session, app: str, key: int) -> Position | None:
    sql = f"SELECT place, id {READY_ROWS} AND lane_key = ? ORDER BY place, id LIMIT 1"
    rows = db.query(sql, app, key)
    return Position(*rows[0]) if rows else None


def is_index_slow(db: Session, app: str) -> bool:
    """Whether a search of the lanes costs as much again as a round trip, twice in a row."""

    def seconds(sql: str, *values: object) -> float:
        began = time.perf_counter()
        db.query(sql, *values)
        return time.perf_counter() - began

    round_trip = seconds("SELECT NOW")
    slow = round_trip + max(round_trip, _NOTICEABLE)
    return all(seconds(f"SELECT {FIRST_AND_LAST}", app, app) > slow for _ in range(2))
