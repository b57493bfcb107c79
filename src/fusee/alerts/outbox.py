"""The built-in tasks that deliver, and the jobs that are enqueued for them."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.model.declarations.targets import ALERT, MAIL, TASK
from fusee.model.declarations.tasks import COMMAND, TaskSpec
from fusee.model.environment import references
from fusee.model.jobs.lanes import ALERTS_QUEUE, LaneKind
from fusee.model.nodes.hosts import this_host
from fusee.store.catalog import canonical
from fusee.store.jobs.change import Change
from fusee.store.jobs.insert import Draft, insert_jobs
from fusee.timing.moments import from_micros

ADDRESS, SENDER = "FUSEE_DELIVER_TO", "FUSEE_DELIVER_FROM"
SMTP = "FUSEE_DELIVER_SMTP"
HOPELESS = 78  # the exit code after which another try would change nothing
_DAY_IN_SECONDS = 86400


def subject_line(app: str, title: str) -> str:
    return f"[Fusee] {title}" if app == "default" else f"[Fusee {app}] {title}"


class Alert(NamedTuple):
    kind: str
    subject: str
    title: str
    message: str
    job: int | None = None
    not_before: int = 0  # An incident that was last seen before this had another cause.

    def to_data(self, app: str, now: int) -> dict[str, Any]:
        """What a callback or a command is given."""
        return {
            "kind": self.kind,
            "subject": self.subject,
            "title": subject_line(app, self.title),
            "message": self.message,
            "job": self.job,
            "app": app,
            "host": this_host(),
            "time": from_micros(now).isoformat(timespec="seconds"),
        }


class Recipient(NamedTuple):
    """An address, and the schedule whose own env file may have the variables in it."""

    address: str
    schedule: str = ""

    @classmethod
    def of(cls, address: str, schedule: str) -> "Recipient":
        return cls(address, schedule if references.has_any(address) else "")


def delivery_task_name(kind: str, address: str, schedule: str = "") -> str:
    digest = keys.digest([address, schedule])[:10]
    if kind == ALERT:
        scheme = "env" if address.startswith("${") else address.partition(":")[0].lower()[:30]
        return f"fusee.{kind}.{scheme}.{digest}"
    return f"fusee.{kind}.{digest}"


def delivery_task(kind: str, to: Recipient, command: Mapping[str, Any]) -> TaskSpec:
    """`command` has the options of the schedule's own command, if it has one.

    Only the task's process puts the values of variables into the address.
    """
    address, schedule = to
    sender = command.get("env", {}).get("MAILFROM", "") if kind == MAIL else ""
    options = {
        "command": [sys.executable, "-P", "-m", "fusee.alerts.deliver", kind],
        "env": {ADDRESS: address, SENDER: sender},
        "env_file": command.get("env_file", []) if schedule and kind != MAIL else [],
        "timeout": 120.0,
        "halt_exit": HOPELESS,
        "limit": 1,  # An address gets its alerts in order, and a storm starts few processes.
    }
    return TaskSpec(delivery_task_name(kind, address, schedule), COMMAND, options)


def with_variables(task: TaskSpec, variables: Mapping[str, str]) -> TaskSpec:
    return task._replace(options=task.options | {"env": task.options["env"] | variables})


def task_name_for(target: Recipient) -> str:
    if target.address.startswith(TASK):
        return target.address.removeprefix(TASK)
    return delivery_task_name(ALERT, *target)


def enqueue_alert(change: Change, targets: Iterable[Recipient], alert: Mapping[str, Any]) -> None:
    for target in dict.fromkeys(targets):
        name = task_name_for(target)
        task = change.catalog.task(change.db, name)
        # A command reads the alert on standard input, and a function takes it as its argument.
        is_command = not target.address.startswith(TASK) or bool(task and task.kind == COMMAND)
        enqueue(change, name, alert if is_command else [alert])


def enqueue(
    change: Change,
    name: str,
    data: object,
    *,
    expires: int = _DAY_IN_SECONDS,
    retries: int | None = None,
) -> None:
    task = change.catalog.task(change.db, name) or TaskSpec(name, COMMAND, {})
    options = {"queue": ALERTS_QUEUE, "priority": 0, "expires": expires}
    if retries is not None:
        options["retry"] = retries
    parsed = opts.parse(options, (*opts.JOB, *opts.CALL))
    draft = Draft(change.app, name, task, parsed, LaneKind.ALERTS)
    insert_jobs(change.db, draft, [canonical(data)])
    change.readied = True
