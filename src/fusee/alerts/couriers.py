"""The built-in tasks that deliver, and the jobs that are posted to them."""

import socket
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from fusee.model import keys
from fusee.model import options as opts
from fusee.model.lanes import ALERTS_QUEUE, LaneKind
from fusee.model.targets import TASK
from fusee.model.tasks import COMMAND, TaskSpec
from fusee.store.catalog import canonical
from fusee.store.jobs.change import Change
from fusee.store.jobs.insert import Draft, insert_jobs
from fusee.timing.moments import from_micros

QUEUE = ALERTS_QUEUE
ALERT, PING, MAIL = "alert", "ping", "mail"
ADDRESS, SENDER = "FUSEE_DELIVER_TO", "FUSEE_DELIVER_FROM"
HOPELESS = 78  # the exit code after which another try would change nothing
_DAY = 86400


def name_of(kind: str, address: str, schedule: str = "") -> str:
    scheme = f".{address.partition('://')[0].lower()[:30]}" if kind == ALERT else ""
    return f"fusee.{kind}{scheme}.{keys.digest([address, schedule])[:10]}"


def is_courier(task: str) -> bool:
    return task.startswith(tuple(f"fusee.{kind}." for kind in (ALERT, PING, MAIL)))


def task_for(target: str) -> str:
    return target.removeprefix(TASK) if target.startswith(TASK) else name_of(ALERT, target)


def task_of(kind: str, address: str, schedule: str = "", sender: str = "") -> TaskSpec:
    options = {
        "command": [sys.executable, "-P", "-m", "fusee.alerts.deliver", kind],
        "env": {ADDRESS: address, SENDER: sender},
        "timeout": 120.0,
        "halt_exit": HOPELESS,
        "limit": 1,  # for each address: they keep their order, and a storm starts few processes
    }
    return TaskSpec(name_of(kind, address, schedule), COMMAND, options)


def alert_of(
    app: str, now: int, kind: str, subject: str, title: str, message: str, job: int | None = None
) -> dict[str, Any]:
    """What a callback or a command is given."""
    return {
        "kind": kind,
        "subject": subject,
        "title": f"[Fusee{'' if app == 'default' else f' {app}'}] {title}",
        "message": message,
        "job": job,
        "app": app,
        "host": socket.gethostname(),
        "time": from_micros(now).isoformat(timespec="seconds"),
    }


def post_alert(change: Change, targets: Iterable[str], alert: Mapping[str, Any]) -> list[int]:
    jobs = []
    for target in dict.fromkeys(targets):
        name = task_for(target)
        if not target.startswith(TASK):
            jobs.append(post(change, name, alert))
            continue
        task = change.catalog.task(change.db, name)
        args = alert if task and task.kind == COMMAND else [alert]
        jobs.append(post(change, name, args))
    return jobs


def post(
    change: Change, name: str, data: object, life: int = _DAY, retries: int | None = None
) -> int:
    task = change.catalog.task(change.db, name) or TaskSpec(name, COMMAND, {})
    given = opts.parse({"queue": QUEUE, "priority": 0, "expires": life}, (*opts.JOB, *opts.CALL))
    if retries is not None:
        given |= opts.parse({"retry": retries}, opts.JOB)
    draft = Draft(change.app, name, task, given, LaneKind.ALERTS)
    change.readied = True
    return insert_jobs(change.db, draft, [canonical(data)])[0]
