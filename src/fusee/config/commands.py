"""The commands of one file, whichever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fusee.config.problems import Problem
from fusee.errors import UsageError
from fusee.model.commands.repeating import put_together, with_item_specs
from fusee.model.declarations import pipelines
from fusee.model.declarations.mail import MailSettings
from fusee.model.declarations.tasks import Declarations, ScheduleSpec, TaskSpec, item_task_name
from fusee.model.jobs.resources import Resource
from fusee.model.schedules.plans import command_specs


class Command(NamedTuple):
    task: TaskSpec
    schedule: ScheduleSpec | None
    line: int

    @property
    def options(self) -> dict[str, Any]:
        own = put_together(self.task.options, self.schedule.options if self.schedule else {})
        return own | pipelines.as_options(self.task.pipeline)


@dataclass
class Commands:
    """If there are `problems`, the rest is incomplete and must be neither stored nor run."""

    source: str
    commands: list[Command] = field(default_factory=list)
    pipelines: list[Command] = field(default_factory=list)
    notify: list[str] = field(default_factory=list)
    env_files: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    resources: list[Resource] = field(default_factory=list)
    mail: MailSettings = field(default_factory=MailSettings)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    _names: set[str] = field(default_factory=set)
    _of_polls: set[str] = field(default_factory=set)  # the names of their jobs' tasks

    def add(self, name: str, options: Mapping[str, Any], line: int) -> None:
        try:
            task, schedule = command_specs(name, options)
            self._claim_names(task)
            self.commands.append(Command(task, schedule, line))
        except UsageError as error:
            self.add_problem(line, error)

    def _claim_names(self, task: TaskSpec) -> None:
        if "poll" in task.options:
            self._of_polls.add(item_task_name(task.name))
        self._names.add(task.name)
        for name in {task.name, item_task_name(task.name)} & self._of_polls & self._names:
            raise UsageError(f"A poll needs the name {name!r} for its jobs; rename that command.")

    def has_command(self, name: str) -> bool:
        return name in self._names

    def add_problem(self, line: int, cause: object) -> None:
        self.problems.append(Problem(self.source, line, str(cause)))

    def check_steps(self, declared: Declarations) -> None:
        """`declared` has the tasks of the file's Python app too."""
        lines = {pipeline.task.name: pipeline.line for pipeline in self.pipelines}
        for name, cause in pipelines.problems(declared):
            self.add_problem(lines.get(name, 0), cause)

    def declarations(self) -> Declarations:
        schedules = [one.schedule for one in (*self.commands, *self.pipelines) if one.schedule]
        tasks = with_item_specs(command.task for command in self.commands)
        tasks += [pipeline.task for pipeline in self.pipelines]
        return Declarations(
            tasks,
            schedules,
            self.notify,
            self.env_files,
            self.variables,
            tuple(self.resources),
            self.mail,
        )
