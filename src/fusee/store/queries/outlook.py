"""The one cheap read by which a node learns whether there is anything to do."""

from collections.abc import Iterator
from typing import NamedTuple

from fusee.model import states
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.jobs import claims
from fusee.timing.moments import SECOND


class Outlook(NamedTuple):
    now: int
    version: int | None
    signals: int | None
    nodes: int
    next_job: int | None
    next_schedule: int | None
    next_hold: int | None
    next_expiry: int | None
    first_lane: str | None
    last_lane: str | None

    def is_due(self, moment: int | None) -> bool:
        return moment is not None and moment <= self.now


_SQL = f"""SELECT NOW,
(SELECT version FROM fusee_app WHERE app = ?),
(SELECT signals FROM fusee_app WHERE app = ?),
(SELECT count(*) FROM fusee_owner WHERE app = ?),
(SELECT due FROM fusee_job INDEXED BY fusee_job_due
  WHERE {in_state(states.SCHEDULED)} AND app = ? ORDER BY due LIMIT 1),
(SELECT next_run FROM fusee_schedule INDEXED BY fusee_schedule_next
  WHERE app = ? AND next_run IS NOT NULL ORDER BY next_run LIMIT 1),
(SELECT ends FROM fusee_hold INDEXED BY fusee_hold_ends WHERE app = ? ORDER BY ends LIMIT 1),
(SELECT expires FROM fusee_job INDEXED BY fusee_job_expires
  WHERE expires BETWEEN 1 AND {1 << 62} AND app = ? AND state <> {states.RUNNING}
  ORDER BY expires LIMIT 1),
{claims.LANE_BOUNDS}"""


def look(db: Session, app: str) -> Outlook:
    return Outlook(*db.query(_SQL, *[app] * 9)[0])


def pending(db: Session, app: str, now: int) -> Iterator[tuple[str | None, str]]:
    """The queue and task of jobs that are running, or that wait for anything but their time."""
    conditions = [in_state(state) for state in (states.RUNNING, states.BLOCKED, states.WAITING)]
    suspects = f"{in_state(states.SCHEDULED)} AND suspect >= {claims.SOLO} AND due < ?"
    source = "SELECT DISTINCT queue, task FROM fusee_job INDEXED BY fusee_job_due WHERE app = ?"
    for condition in conditions:
        yield from db.query(f"{source} AND {condition}", app)
    yield from db.query(f"{source} AND {suspects}", app, now + SECOND)
