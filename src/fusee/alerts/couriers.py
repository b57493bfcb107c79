"""The built-in tasks that deliver, and the jobs that are posted to them."""

import socket
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from fusee.model import keys, states
from fusee.model.targets import TASK
from fusee.model.tasks import COMMAND, TaskSpec
from fusee.store.catalog import canonical
from fusee.store.change import Change
from fusee.timing.moments import SECOND, from_micros

QUEUE = keys.ALERTS
# Like a schedule's job it needs no room in the pool, and with no queue any node serves it.
LANE = keys.SCHEDULES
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
        task = change.task(name)
        gate = task and keys.job_gate(task, task.options)
        gate = keys.UNKEYED if gate and task and task.keyed else gate
        args = alert if task and task.kind == COMMAND else [alert]
        jobs.append(_insert(change, name, args, gate, _DAY, None))
    return jobs


def post(
    change: Change, courier: str, data: Mapping[str, Any], life: int = _DAY, options: str = ""
) -> int:
    """One at a time for each address: they keep their order, and a storm starts few processes."""
    return _insert(change, courier, data, keys.gate_name(courier, 1), life, options or None)


def _insert(
    change: Change, task: str, data: object, gate: str | None, life: int, options: str | None
) -> int:
    args = canonical(data)
    row = {
        "app": change.app,
        "task": task,
        "queue": QUEUE,
        "priority": 0,
        "lane": LANE,
        "state": states.BLOCKED if gate else states.READY,
        "gate": gate,
        "created": change.now,
        "expires": change.now + life * SECOND,
        "options": options,
        "size": len(args),
        "args": args,
    }
    if gate:
        change.gates.add(gate)
    change.readied = True
    return change.db.insert("fusee_job", list(row), [tuple(row.values())], ids=True)[0]
