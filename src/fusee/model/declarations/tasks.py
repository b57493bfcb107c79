"""Tasks and schedules as plain data, which is all that a node's supervisor knows of them."""

from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.mail import MailSettings
from fusee.model.declarations.retry import DEFAULT, Policy, policy_from
from fusee.model.jobs import flow, gates
from fusee.model.jobs.batches import Batching
from fusee.model.jobs.gates import Gate
from fusee.model.jobs.resources import Resource
from fusee.model.options import Options

FUNCTION, ASYNC, THREADED, COMMAND = "function", "async", "threaded", "command"
PIPELINE = "pipeline"
WITHOUT_CODE = (COMMAND, PIPELINE)  # A node runs these with no Python worker.
CONCURRENT = (ASYNC, THREADED)  # A worker runs many such jobs at once.


class Passing(StrEnum):
    """How a parameter gets its argument. They stand in the order of `inspect`'s kinds."""

    POSITION = "position"
    POSITION_OR_NAME = "position or name"
    OTHER_POSITIONS = "other positions"  # *args
    NAME = "name"
    OTHER_NAMES = "other names"  # **kwargs


class Parameter(NamedTuple):
    """Its default is left out, since that may be a secret."""

    name: str
    passing: Passing = Passing.POSITION_OR_NAME
    annotation: str = ""
    required: bool = True

    @property
    def takes_position(self) -> bool:
        return self.passing not in (Passing.NAME, Passing.OTHER_NAMES)


class PipelineStep(NamedTuple):
    task: str
    args: str | None = None  # Without its own, it gets the arguments of its run.
    options: dict[str, Any] = {}  # noqa: RUF012


Stage = tuple[PipelineStep, ...]  # These run side by side.


class Pipeline(NamedTuple):
    stages: tuple[Stage, ...]
    always: Stage = ()

    @property
    def steps(self) -> list[PipelineStep]:
        return [step for stage in (*self.stages, self.always) for step in stage]


class TaskSpec(NamedTuple):
    name: str
    kind: str
    options: dict[str, Any]  # These are job options, and for a command also its own.
    keyed: bool = False  # It has a `key`. That of a function is code, which only a worker can call.
    # A schedule's task passes that schedule's gate, however it is enqueued.
    gate: Gate | None = None
    names: tuple[str, ...] = ()  # If it has aliases, this is its own name followed by those.
    on_failure: str | None = None  # A job of this task is enqueued for each that fails for good.
    parameters: tuple[Parameter, ...] | None = None  # None if it takes whatever it is given.
    batch: Batching | None = None
    pipeline: Pipeline | None = None

    @property
    def own_name(self) -> str:
        """An alias is declared as a task too, but shares its limits and keys with this name."""
        return self.names[0] if self.names else self.name

    @property
    def start_facts(self) -> object:
        """All that decides where its jobs wait."""
        options = opts.only(self.options, (*flow.OPTIONS, *flow.BY_KEY, "key"))
        return self.own_name, self.keyed, self.gate, options

    def gate_for(self, merged: Mapping[str, Any]) -> Gate | None:
        """The gate of one job. `merged` has the job's own options on top of the task's."""
        return self.gate or gates.of_task(self.own_name, self.options, merged)

    def needs_key(self, merged: Mapping[str, Any]) -> bool:
        """Whether the rules can judge one of its jobs only once they have that job's key."""
        if self.keyed and (self.batch or any(merged.get(option) for option in flow.BY_KEY)):
            return True
        # Whoever computes a key has checked the arguments, which may replace those of a good call.
        return bool(merged.get("debounce")) and self.kind not in WITHOUT_CODE


class ScheduleSpec(NamedTuple):
    name: str  # Its task has the same name.
    options: dict[str, Any]


class Declarations(NamedTuple):
    tasks: list[TaskSpec]
    schedules: list[ScheduleSpec]
    notify: list[str]
    env_files: tuple[str, ...] = ()
    variables: dict[str, str] = {}  # noqa: RUF012  # Those files have these. They are never stored.
    resources: tuple[Resource, ...] = ()
    mail: MailSettings = MailSettings()

    def task(self, name: str) -> TaskSpec | None:
        return next((task for task in self.tasks if task.name == name), None)

    def schedule(self, name: str) -> ScheduleSpec | None:
        return next((schedule for schedule in self.schedules if schedule.name == name), None)

    def plus(self, other: "Declarations") -> "Declarations":
        if twice := {task.name for task in self.tasks} & {task.name for task in other.tasks}:
            raise UsageError(f"{min(twice)!r} is declared twice; give one of them another name.")
        resources = {*self.resources, *other.resources}
        names = sorted(resource.name for resource in resources)
        if differing := [name for name, following in pairwise(names) if name == following]:
            raise UsageError(
                f"The resource {differing[0]!r} is declared twice, with other numbers; keep one."
            )
        return Declarations(
            self.tasks + other.tasks,
            self.schedules + other.schedules,
            self.notify + other.notify,
            self.env_files + other.env_files,
            self.variables | other.variables,
            tuple(resources),
            self.mail.plus(other.mail),
        )


class JobRules(NamedTuple):
    """The options that decide how an attempt runs and ends."""

    retry: Policy = DEFAULT
    timeout: float = 0.0
    stall: float = 0.0
    grace: float = opts.default("grace")
    at_most_once: bool = opts.default("at_most_once")


def job_rules(task: Mapping[str, Any], job: str | None = None) -> JobRules:
    """A task's rules, with those that one job's stored options override."""
    fields = opts.only(job_options(task, job) if job else task, JobRules._fields)
    if (retry := fields.get("retry")) is not None:
        fields["retry"] = (
            _policy(tuple(retry.items())) if type(retry) is dict else policy_from(retry)
        )
    return JobRules(**fields)


@lru_cache(maxsize=256)
def _policy(fields: tuple[tuple[str, Any], ...]) -> Policy:
    return policy_from(dict(fields))


def job_options(task: Mapping[str, Any], job: str | None) -> Options:
    if job is None:
        return opts.merged(task)
    import msgspec

    return opts.merged(task, msgspec.json.decode(job))


def command_spec(name: str, values: Mapping[str, Any]) -> TaskSpec:
    """A command that runs only when it is enqueued."""
    options = opts.merged(opts.parse(values, opts.JOB | opts.COMMAND))
    if "command" not in options:
        raise UsageError(f"{name!r} has no command; give shell text, or a list of arguments.")
    if options.get("resident") and "stdin" in options:
        raise UsageError(
            f"{name!r} is resident, so its standard input carries its jobs; leave out stdin."
        )
    opts.check_name(name, "The command's name")
    has_key = bool(options.get("key"))
    flow.check_task(name, options, has_key=has_key)
    return TaskSpec(name, COMMAND, options, keyed=has_key)


def item_task_name(poll: str) -> str:
    return f"{poll}.item"


RESOURCE_OPTIONS = ("limit", "rate")


def resource_spec(name: str, values: Mapping[str, Any]) -> Resource:
    opts.check_name(name, "The resource's name")
    if not (options := opts.merged(opts.parse(values, RESOURCE_OPTIONS))):
        raise UsageError(f"The resource {name!r} has no limit and no rate; give at least one.")
    return Resource(name, **options)
