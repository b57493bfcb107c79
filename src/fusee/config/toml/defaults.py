"""Gives a command the options of its file's `[defaults]`."""

from collections.abc import Mapping
from typing import Any

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.commands.repeating import NOT_FOR_POLLS
from fusee.model.schedules.plans import JOB_OPTIONS, NOT_FOR_LOOPS, REPEATED, TIMED

_NEVER_SHARED = ("command", *TIMED, *REPEATED, "poll_key")


def check(name: str) -> None:
    if name in _NEVER_SHARED:
        raise UsageError(f"{name} cannot have a default; give it in each command's own table.")


def is_opt_out(name: str, value: object, defaults: Mapping[str, Any]) -> bool:
    """TOML has no null, so `false` stands for doing without a default."""
    return value is False and name in defaults and opts.OPTIONS[name].type.flag_type is not bool


def applied(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A command passes over a default that it cannot take, as one with no time does `missed`."""
    options = {name: value for name, value in defaults.items() if _fits(name, own)}
    for name, value in own.items():
        if is_opt_out(name, value, defaults):
            options.pop(name, None)
        elif name == "env":
            options[name] = defaults.get(name, {}) | value
        elif name == "env_file":
            options[name] = opts.listed(defaults.get(name)) + opts.listed(value)
        else:
            options[name] = value
    return options


def applied_to_pipeline(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Those such as `timeout` and `retry` are left to its steps, which have them already."""
    options = applied(opts.only(defaults, (*opts.SCHEDULE, "queue", "hosts")), own)
    return {name: value for name, value in options.items() if not is_opt_out(name, value, defaults)}


def _fits(name: str, own: Mapping[str, Any]) -> bool:
    has_time = any(own.get(one) for one in (*TIMED, *REPEATED))
    if name in opts.LOOP:
        return bool(own.get("loop"))
    if name in NOT_FOR_LOOPS and any(own.get(one) for one in REPEATED):
        return False
    if name in opts.JOB and own.get("poll"):  # Its rows' jobs take it, and are unique already.
        return name not in NOT_FOR_POLLS
    if name == "resident" and "stdin" in own:
        return False
    if name in opts.RULE:
        return has_time and not own.get("reboot")
    if name in opts.SCHEDULE:
        return has_time or name == "description"
    return not (has_time and name in opts.JOB and name not in JOB_OPTIONS)
