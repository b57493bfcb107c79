"""An alert that waits for an address which has since been corrected goes to the new one."""

import contextlib
from typing import Any

import msgspec

from fusee.alerts import outbox
from fusee.alerts.checks import NEVER, Result
from fusee.alerts.routes import Routes
from fusee.model import states
from fusee.model.jobs.lanes import LaneKind
from fusee.node.cluster.membership import Membership
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import whole_args
from fusee.store.jobs import control, transitions
from fusee.store.jobs.change import Change

_AlertsByJob = dict[int, dict[str, Any]]


class Forwarding:
    def __init__(self, member: Membership) -> None:
        self._member = member

    def run(self, routes: Routes) -> Result:
        database = self._member.database
        found = database.read(lambda db: _misaddressed(db, database.app, routes))
        if not found:
            return Result(NEVER)
        self._member.change_and_log(lambda change: _forward(change, routes, found))
        return Result(next_in=1.0, has_written=True)  # One of them may have been running.


def _misaddressed(db: Session, app: str, routes: Routes) -> _AlertsByJob:
    # Every alert expires and few other jobs do, so that index finds them quickly.
    rows = db.query(
        f"SELECT id, task, {whole_args('fusee_job')} FROM fusee_job INDEXED BY fusee_job_expires "
        f"WHERE expires > NOW AND app = ? AND lane_kind = {LaneKind.ALERTS:d}",
        app,
    )
    current = set(map(outbox.task_name_for, routes.everyone))
    found = {}
    for job, task, args in rows:
        # Pings and mail have no subject.
        with contextlib.suppress(msgspec.MsgspecError, LookupError, TypeError):
            data = msgspec.json.decode(args)
            alert = data[0] if isinstance(data, list) else data
            is_alert = isinstance(alert["subject"], str) and isinstance(alert["kind"], str)
            if task not in current and is_alert and alert["app"] == app:
                found[job] = alert
    return found


def _forward(change: Change, routes: Routes, found: _AlertsByJob) -> None:
    for job in transitions.lock(change, list(found)):
        if job.state != states.RUNNING:
            alert = found[job.id]
            control.withdraw(change, [job.id], "its address is no longer an alert target")
            targets = routes.targets_of_alert(alert["kind"], alert["subject"])
            outbox.enqueue_alert(change, targets, alert)
