"""A pipeline's declaration, and what its steps are called with."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from fusee.errors import UsageError, suggest
from fusee.model import limits
from fusee.model import options as opts
from fusee.model.declarations.tasks import (
    PIPELINE,
    Declarations,
    Passing,
    Pipeline,
    PipelineStep,
    ScheduleSpec,
    Stage,
    TaskSpec,
)
from fusee.model.options import Options
from fusee.model.schedules import plans
from fusee.model.schedules.data import run_defaults
from fusee.timing.typed import shown

_ONLY_FOR_STEPS = ("stall", "grace", "at_most_once", "uses", "fair", "rate")
OPTIONS = {
    name: option
    for name, option in (opts.JOB | opts.SCHEDULE).items()
    if name not in _ONLY_FOR_STEPS
}
LONGEST_NAME = 200  # A run stores this much of the names of steps that run side by side.
_EXAMPLE = 'steps = ["dump", ["pack", "checksum"], "upload"]'


def stages_of(steps: object) -> tuple[Stage, ...]:
    if not isinstance(steps, list | tuple) or isinstance(steps, PipelineStep) or not steps:
        raise UsageError(f"A pipeline needs a list of commands or tasks, as in {_EXAMPLE}.")
    stages = tuple(map(stage_of, steps))
    if (count := sum(map(len, stages))) > limits.PIPELINE_STEPS:
        raise UsageError(f"There are {count:,} steps; the limit is {limits.PIPELINE_STEPS:,}.")
    return stages


def stage_of(value: object) -> Stage:
    """From one step, or from a list of those that run side by side."""
    is_list = isinstance(value, list | tuple) and not isinstance(value, PipelineStep)
    members: Any = value if is_list and value else [value]
    for one in members:
        if not isinstance(one, str | PipelineStep):
            raise UsageError(
                f"{shown(one)} is not a step; give the name of a command or a task, or a list of "
                "names that run side by side."
            )
    return tuple(
        PipelineStep(opts.check_name(one, "A step's name")) if isinstance(one, str) else one
        for one in members
    )


def check_option(name: str) -> None:
    if name in _ONLY_FOR_STEPS or name in opts.COMMAND:
        raise UsageError(f"A pipeline has no {name}; give it to the steps that need it.")


def specs(
    name: str, steps: object, always: object, values: Mapping[str, Any]
) -> tuple[TaskSpec, ScheduleSpec | None]:
    """A pipeline, with a schedule if its options give a time."""
    pipeline = Pipeline(stages_of(steps), () if always is None else stage_of(always))
    task = TaskSpec(opts.check_name(name, "The pipeline's name"), PIPELINE, {}, pipeline=pipeline)
    for option in values:
        check_option(option)
    if plans.has_time(values):
        return plans.schedule_specs(task, opts.parse(values, opts.only(OPTIONS, plans.OPTIONS)))
    options = opts.merged(run_defaults(task), opts.parse(values, OPTIONS))
    plans.refuse_schedule_options(name, values)
    return task._replace(options=opts.only(options, (*opts.JOB, "description"))), None


def problems(declared: Declarations) -> Iterator[tuple[str, str]]:
    """Each pipeline whose steps cannot run, with the cause. It needs all of the app's tasks."""
    tasks = {task.name: task for task in declared.tasks}
    endless = {name for name, options in declared.schedules if plans.is_loop(options)}
    groups = {name: options["group"] for name, options in declared.schedules if "group" in options}
    for name, task in tasks.items():
        if task.pipeline is None:
            continue
        for step in task.pipeline.steps:
            if step.task not in tasks:
                hint = suggest(step.task, list(tasks)) or " Declare it in the same file or app."
                yield name, f"{name} has the step {step.task!r}, which is no command or task.{hint}"
            elif step.task in endless:
                yield name, f"{name} has the step {step.task!r}, but a loop or a poll never ends."
            elif (group := groups.get(name)) and group in _resources(step, tasks, groups):
                cause = (
                    f"{name} keeps its own place in the group {group!r} while its step "
                    f"{step.task!r} waits for one. Leave the group to only one of the two."
                )
                yield name, cause
        if name in _within(task, tasks):
            yield name, f"{name} is among its own steps, or theirs, so it would never end."


def _resources(
    step: PipelineStep, tasks: Mapping[str, TaskSpec], groups: Mapping[str, str]
) -> set[str | None]:
    uses = opts.merged(tasks[step.task].options, step.options).get("uses", ())
    return {*uses, groups.get(step.task)}


def check(declared: Declarations) -> None:
    for _, cause in problems(declared):
        raise UsageError(cause)


def _within(pipeline: TaskSpec, tasks: Mapping[str, TaskSpec]) -> set[str]:
    found: set[str] = set()
    unread = [pipeline]
    while unread:
        if inner := unread.pop().pipeline:
            names = {step.task for step in inner.steps} - found
            found |= names
            unread += [tasks[name] for name in names if name in tasks]
    return found


def as_options(pipeline: Pipeline | None) -> Options:
    """Its `steps` and `always` as a file gives them, which is by name alone."""

    def names(stage: Stage) -> str | list[str]:
        return stage[0].task if len(stage) == 1 else [step.task for step in stage]

    if pipeline is None:
        return {}
    always = names(pipeline.always) if pipeline.always else None
    return opts.merged({"steps": list(map(names, pipeline.stages)), "always": always})


def with_names(pipeline: Pipeline, new_names: Mapping[str, str]) -> Pipeline:
    def renamed(stage: Stage) -> Stage:
        return tuple(step._replace(task=new_names.get(step.task, step.task)) for step in stage)

    return Pipeline(tuple(map(renamed, pipeline.stages)), renamed(pipeline.always))


def names_of(steps: Iterable[PipelineStep]) -> str:
    return ", ".join(step.task for step in steps)


def step_options(step: PipelineStep, task: TaskSpec | None, of_run: Options) -> Options:
    """What its job is enqueued with. It takes from its run what its own task leaves open."""
    own = task.options if task else {}
    inherited = {name: value for name, value in of_run.items() if name not in own}
    # A duplicate would belong to another run, or to none.
    never_merged = {"unique": False} if opts.merged(own, step.options).get("unique") else {}
    return opts.merged(run_defaults(task) if task else {}, inherited, step.options, never_merged)


def step_args(step: PipelineStep, task: TaskSpec | None, of_run: str) -> str:
    """A function gets only those of the run's arguments that it names."""
    if step.args is not None:
        return step.args
    parameters = task.parameters if task else None
    if parameters is None or any(one.passing is Passing.OTHER_NAMES for one in parameters):
        return of_run
    given = msgspec.json.decode(of_run, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    named = opts.only(given, [one.name for one in parameters]) if isinstance(given, dict) else {}
    return msgspec.json.encode(named).decode()
