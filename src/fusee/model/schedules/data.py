"""A data schedule: a call of some task at set times, which exists only in the database."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.errors import ArgumentError, UsageError
from fusee.model import limits
from fusee.model import options as opts
from fusee.model.declarations.tasks import TaskSpec
from fusee.model.options import Options
from fusee.model.schedules import each_host, plans

# `limit` is the task's own where a call gives it, and bounds the runs where a schedule does.
_RUN_OPTIONS = tuple(name for name in plans.JOB_OPTIONS if name != "limit")


class DataSchedule(NamedTuple):
    task: str
    args: str
    options: dict[str, Any]  # These are all that an operator can edit.
    call_options: dict[str, Any]  # Each run carries these further options of the call.


class Request(NamedTuple):
    """Adds a data schedule, or without `schedule` removes one."""

    name: str
    schedule: DataSchedule | None = None
    zone: str = ""  # Its times are in this zone if its options name none.
    replace: bool = False


def request_to_add(
    name: str,
    task: str,
    args: str,
    call_options: Mapping[str, Any],
    values: Mapping[str, Any],
    *,
    replace: bool,
) -> Request:
    """`call_options` have been parsed, and `values` are the schedule's options as given."""
    from fusee.timing.zones import system_zone

    opts.check_name(name, "The schedule's name")
    if call_options.get("meta"):
        raise UsageError(
            f"The call of {name!r} has meta, which a schedule does not keep; use an argument."
        )
    if stray := [option for option in opts.merged(call_options) if option in opts.CALL]:
        raise UsageError(
            f"The call of {name!r} has {stray[0]}, but its schedule says when it runs. "
            "Give the schedule start= or max_late= instead."
        )
    if (size := len(args.encode())) > limits.SCHEDULE_ARGS:
        raise ArgumentError(
            f"The arguments of {name!r} take {size:,} bytes, and the limit for a schedule is "
            f"{limits.SCHEDULE_ARGS:,}. Pass an id, so that each run loads the present data."
        )
    own = parse_options(opts.merged(values))
    options = checked(opts.merged(opts.only(call_options, _RUN_OPTIONS), own))
    rest = {option: value for option, value in call_options.items() if option not in _RUN_OPTIONS}
    zone = options.get("timezone") or system_zone()
    return Request(name, DataSchedule(task, args, options, rest), zone, replace)


def parse_options(values: Mapping[str, Any]) -> Options:
    options = opts.parse(values, plans.OPTIONS)
    if each_host.is_template(options):
        raise UsageError(
            "A schedule that is data has no each_host. Add one for each host, with hosts=, or "
            "declare the schedule."
        )
    return options


def checked(options: Mapping[str, Any]) -> Options:
    if "group" in options and options.get("overlap") == "allow":
        raise UsageError(
            f"A schedule that is data and has the group {options['group']!r} runs one job at a "
            "time, so its overlap cannot be 'allow'. Use 'wait', or share a limit through uses=."
        )
    return plans.check_rule(options)


def run_options(schedule: Mapping[str, Any], call: Mapping[str, Any]) -> Options:
    return {**call, **opts.only(schedule, (*_RUN_OPTIONS, "group"))}


def run_defaults(task: TaskSpec) -> Options:
    """Like any schedule's run, it has no retry unless someone gives it one."""
    return {} if "retry" in task.options else {"retry": plans.NO_RETRY}


def runs_at_once(schedule: Mapping[str, Any]) -> int | None:
    """How many of its runs may be running. None if there is no bound."""
    return schedule.get("limit") if opts.get(schedule, "overlap") == "allow" else 1
