"""A schedule with `each_host` is a template, which makes no runs itself.

Each matching host gets a copy named NAME@HOST. That is an ordinary schedule which is placed on its
host, so it has its own switch, overlap, failures, alerts and history with no further ado.
"""

from collections.abc import Mapping
from typing import Any

from fusee.errors import UsageError
from fusee.model import limits
from fusee.model import options as opts
from fusee.model.declarations.tasks import Declarations, ScheduleSpec, TaskSpec
from fusee.model.nodes.hosts import on_host
from fusee.model.options import Options

_LONGEST_NAME = limits.NAME - limits.SHORT_NAME - len("@")


def is_template(options: Mapping[str, Any]) -> bool:
    """For the options of a schedule, or of its task."""
    return bool(options.get("each_host"))


def check_name(name: str) -> None:
    if len(name) > _LONGEST_NAME:
        raise UsageError(
            f"{name!r} has {len(name)} characters. With each_host the limit is {_LONGEST_NAME}, "
            "since the host's name is added."
        )


def refusal_of_polls() -> UsageError:
    return UsageError(
        "A poll has no each_host, since all its rows are jobs of one task. Use a loop."
    )


def options_on(host: str, options: Mapping[str, Any]) -> Options:
    """A template's options or edits as a copy has them. None is kept, since an edit means it."""
    own = {name: value for name, value in options.items() if name != "each_host"}
    if own.get("group"):  # The schedules of a group keep apart on each host.
        own["group"] = on_host(own["group"], host)
    return own | {"hosts": [host]}


def task_on(host: str, task: TaskSpec) -> TaskSpec:
    gate = task.gate and task.gate._replace(name=on_host(task.gate.name, host))
    options = opts.merged(options_on(host, task.options))
    return task._replace(name=on_host(task.name, host), options=options, gate=gate)


def with_copies(
    declared: Declarations, stored: list[TaskSpec], host: str, templates: set[str]
) -> Declarations:
    """A node's declarations, and its host's copies of the templates that it knows.

    `templates` are those in the database. A later release than this node's may have made them so.
    """
    tasks = [*stored, *declared.tasks]
    templates = templates | {task.name for task in tasks if is_template(task.options)}
    copies = [task_on(host, task) for task in tasks if task.name in templates]
    taken = {task.name for task in tasks} if copies else set()
    schedules = [
        ScheduleSpec(on_host(name, host), options_on(host, options))
        for name, options in declared.schedules
        if name in templates
    ]
    return declared._replace(
        tasks=[*declared.tasks, *(copy for copy in copies if copy.name not in taken)],
        schedules=[*declared.schedules, *schedules],
    )
