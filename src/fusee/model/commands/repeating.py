"""A command's `loop` and `poll`, which mean what `app.loop` and `app.poll` do.

Either makes the command's schedule a loop. A poll's own task runs the `poll` program, and keeps
under `ITEMS` the options that are only for the jobs of its rows. Those have a task of their own,
which `item_spec` derives, so that one name stores, edits and removes both.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.tasks import TaskSpec, command_spec, item_task_name
from fusee.model.options import Options
from fusee.model.schedules import each_host

ITEMS = "items"
ITEM_OF = "item_of"  # among the options of a poll's item task: the poll's name
_OF_THE_POLL = ("poll", "poll_key", "halt_exit")
_SHARED_JOB_OPTIONS = ("queue", "hosts", "timeout", "grace")
_OF_THE_ITEMS = (*opts.JOB.keys() - _SHARED_JOB_OPTIONS, "key", "resident", "stdin")
NOT_FOR_POLLS = ("unique", "debounce", "debounce_max")


def take_apart(name: str, values: Mapping[str, Any]) -> tuple[Options, Options, Options]:
    """A command's own options, those that make its schedule a loop, and those of a poll's items."""
    own = opts.merged(values)
    pace = opts.merged(opts.parse(opts.only(own, ("loop", "idle")), opts.OPTIONS))
    own = {option: value for option, value in own.items() if option not in pace}
    if "poll" not in own:
        if "poll_key" in own:
            raise UsageError(f"{name!r} has poll_key but no poll; add the command that finds rows.")
        if "idle" in pace and "loop" not in pace:
            raise UsageError(f"{name!r} has idle but does not loop; add loop = 1.")
        loop = {"workers": pace["loop"], "idle": opts.get(pace, "idle")} if pace else {}
        return own, loop, {}
    if pace:
        raise UsageError(
            f"{name!r} has both poll and {next(iter(pace))}. A poll repeats by itself, and rests "
            "for as long as every says."
        )
    if stray := [option for option in NOT_FOR_POLLS if own.get(option)]:
        raise UsageError(
            f"{name!r} is a poll, whose poll_key already keeps a row to one job; drop {stray[0]}."
        )
    if own.get("each_host"):
        raise each_host.refusal_of_polls()
    rest = opts.DURATION.parse(own.pop("every", opts.default("idle")), "every")
    items = opts.parse(opts.only(own, _OF_THE_ITEMS), opts.OPTIONS)
    own = {option: value for option, value in own.items() if option not in items}
    return own, {"workers": 1, "idle": rest}, items


def put_together(task: Mapping[str, Any], schedule: Mapping[str, Any]) -> Options:
    """A command's options as a user gives them, from those of its task and its schedule."""
    options = {**task, **schedule}
    if "idle" not in options:
        return options
    workers = options.pop("workers")
    del options["every"]
    if "poll" not in options:
        return options | {"loop": workers}
    items, rest = options.pop(ITEMS), options.pop("idle")
    options = {name: value for name, value in options.items() if name not in _OF_THE_ITEMS}
    return {**options, **items, "every": rest}


def item_spec(task: TaskSpec) -> TaskSpec | None:
    """The task of a poll's jobs."""
    if ITEMS not in task.options:
        return None
    shared = opts.only(task.options, (opts.JOB | opts.COMMAND).keys() - {*_OF_THE_POLL})
    shared = {name: value for name, value in shared.items() if name not in _OF_THE_ITEMS}
    spec = command_spec(item_task_name(task.name), shared | task.options[ITEMS])
    spec.options[ITEM_OF] = task.name
    return spec


def with_item_specs(tasks: Iterable[TaskSpec]) -> list[TaskSpec]:
    return [spec for task in tasks for spec in (task, item_spec(task)) if spec]
