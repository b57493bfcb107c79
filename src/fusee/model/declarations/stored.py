"""What an operator can store: a command or a pipeline, from one flat set of options."""

from collections.abc import Mapping
from typing import Any

from fusee.model import options as opts
from fusee.model.declarations import pipelines
from fusee.model.declarations.tasks import ScheduleSpec, TaskSpec
from fusee.model.schedules.plans import command_specs


def stored_specs(name: str, values: Mapping[str, Any]) -> tuple[TaskSpec, ScheduleSpec | None]:
    if "steps" not in values:
        return command_specs(name, values)
    options = opts.merged(values)
    return pipelines.specs(name, options.pop("steps"), options.pop("always", None), options)
