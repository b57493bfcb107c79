"""An alert that waits for an address which has since been corrected goes to the new one."""

import contextlib
from typing import Any

import msgspec

from fusee.alerts import couriers
from fusee.alerts.routes import Routes
from fusee.model import states
from fusee.model.lanes import LaneKind
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import whole_args
from fusee.store.jobs import control, transitions
from fusee.store.jobs.change import Change

Alert = dict[str, Any]


def stranded(db: Session, app: str, routes: Routes) -> dict[int, Alert]:
    """By job. Every alert expires, and few other jobs do."""
    rows = db.query(
        f"SELECT id, task, {whole_args('fusee_job')} FROM fusee_job INDEXED BY fusee_job_expires "
        "WHERE expires > NOW AND app = ? AND lane_kind = ?",
        app,
        int(LaneKind.ALERTS),  # which no enqueue can choose
    )
    current, found = set(map(couriers.task_for, routes.everyone)), {}
    for job, task, args in rows:
        # Pings and mail have no subject.
        with contextlib.suppress(msgspec.MsgspecError, LookupError, TypeError):
            data = msgspec.json.decode(args)
            alert = data[0] if isinstance(data, list) else data
            if task not in current and isinstance(alert["subject"], str) and alert["app"] == app:
                found[job] = alert
    return found


def forward(change: Change, routes: Routes, found: dict[int, Alert]) -> None:
    for job in transitions.lock(change, list(found)):
        if job.state != states.RUNNING:
            control.withdraw(change, [job.id], "its address is no longer an alert target")
            couriers.post_alert(change, routes.targets(found[job.id]["subject"]), found[job.id])
