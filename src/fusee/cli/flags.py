"""The options of jobs, commands and schedules as flags. model/options.py checks their values."""

import os
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from fusee.errors import UsageError
from fusee.model import paths

if TYPE_CHECKING:
    from datetime import datetime

Decorator = Callable[[Any], Any]


def flag(name: str, metavar: str, text: str, **more: Any) -> Decorator:
    return click.option(f"--{name}", metavar=metavar, help=text, **more)


def whole(name: str, text: str) -> Decorator:
    return flag(name, "N", text, type=int)


def switch(name: str, text: str) -> Decorator:
    """True or None, so that one that was left out changes nothing."""
    return click.option(f"--{name}", is_flag=True, default=None, help=text)


def together(*options: Decorator) -> Decorator:
    return lambda function: reduce(lambda inner, add: add(inner), reversed(options), function)


def section(title: str, *options: Decorator) -> Decorator:
    """Options that a `Sectioned` command's help lists under their own heading."""

    def add(function: Any) -> Any:
        before = len(getattr(function, "__click_params__", ()))
        for param in together(*options)(function).__click_params__[before:]:
            param.section = title
        return function

    return add


class Sectioned(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "section", "Options"), []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows, col_max=26)


RULE = together(
    flag("every", "DURATION", "On a fixed grid: 10s, 5m, 1h30m, 1d."),
    flag("cron", "EXPR", "Five fields as in crontab, six with seconds first, or @daily."),
    flag("timezone", "ZONE", "As Europe/Berlin. Default: this system's."),
    flag("between", "FROM-TO", "Only in this window, as 8:00-17:00. Repeatable.", multiple=True),
    flag("unless-between", "FROM-TO", "Never in this window. Repeatable.", multiple=True),
    flag("days", "DAYS", "Only on these days: mon-fri, or sat,sun."),
    flag("start", "TIME", "Not before this time, from which --every then counts."),
)
SCHEDULE = together(
    flag("description", "TEXT", "Shown by `fusee status`."),
    flag(
        "overlap", "POLICY", "If the last run is unfinished: skip (default), wait, replace, allow."
    ),
    flag("group", "NAME", "Schedules of one group never run at the same time."),
    flag("missed", "POLICY", "After downtime: once (default), skip, all."),
    flag("max-late", "DURATION", "Skip a time that is older than this."),
    flag("on-error", "POLICY", "After a failed run: backoff (default), halt, continue."),
    flag("spread", "DURATION", "Run later by a fixed part of this, which follows from the name."),
    flag("overdue", "DURATION", "Alert when no run has succeeded for this long."),
    flag("notify", "URL", "Where alerts go. Repeatable.", multiple=True),
    whole("alert-after", "Alert only after this many failed runs in a row."),
    flag("ping", "URL", "Report each run to this monitor."),
    flag("mailto", "ADDRESS", "Mail the output here, as cron does."),
    flag("mail-on", "output|failure", "Which runs are mailed."),
)
COMMAND = together(
    flag("cwd", "FOLDER", "Where it runs. Default: where it was added."),
    flag("env", "NAME[=VALUE]", "A variable; NAME alone copies yours. Repeatable.", multiple=True),
    click.option(
        "--inherit-env/--no-inherit-env",
        default=None,
        help="Whether it also gets the node's variables. Default: it does.",
    ),
    flag("shell", "PROGRAM", "What runs shell text. Default: the system's shell."),
    flag("user", "NAME", "Run as this user, for which the node must be root."),
    flag("stdin", "TEXT", "Its input. Default: the job's arguments as JSON."),
    flag("halt-exit", "CODE", "This exit code halts the schedule until `fusee on`.", type=int),
)
JOB = together(
    flag("queue", "NAME", "Default: default."),
    whole("priority", "Higher runs first. Default: 0."),
    flag("timeout", "DURATION", "End a run, and all that it started, after this long."),
    flag("stall", "DURATION", "The same, when no heartbeat has come for this long."),
    flag("grace", "DURATION", "Time between TERM and KILL. Default: 5s."),
    whole("retry", "Retries of a failed job. Default: 40, and 0 for a schedule's."),
    flag(
        "retry-policy",
        "POLICY",
        "How the waits grow: fibonacci (default), exponential, fixed.",
        type=click.Choice(["fibonacci", "exponential", "fixed"], case_sensitive=False),
    ),
    flag("retry-delay", "DURATION", "The wait that they grow from."),
    flag("retry-cap", "DURATION", "The longest wait."),
    flag("retry-jitter", "SHARE", "Vary each wait by this share, 0 to 1.", type=float),
    switch("at-most-once", "Never start a job a second time, even after a crash."),
    whole("limit", "The most jobs of this task to run at once, over all nodes."),
    flag("rate", "COUNT/PERIOD", "The most starts over all nodes, as 20/m."),
    switch("unique", "Make no job while one with the same arguments is unfinished."),
    flag("unique-key", "KEY", "The same, by this key."),
    flag(
        "unique-until", "finished|started", "With started, one job may wait behind a running one."
    ),
)


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The flags that were used, as options."""
    options: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None and value != ()
    }
    names = ("policy", "delay", "cap", "jitter")
    if policy := {n: options.pop(f"retry_{n}") for n in names if f"retry_{n}" in options}:
        options["retry"] = policy | ({"retries": options["retry"]} if "retry" in options else {})
    if "unique_key" in options:
        options["unique"] = options.pop("unique_key")
    if "env" in options:
        options["env"] = dict(map(_variable, options["env"]))
    if "cwd" in options:
        options["cwd"] = paths.absolute(options["cwd"])
    return options


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise UsageError(f"--env {name!r} has no value, and is not set here; write NAME=VALUE.")
    return name, value if equals else os.environ[name]


def time_or_duration(text: str, what: str, zone: str | None = None) -> "datetime | float":
    """A time that begins with its year, or seconds from now."""
    from fusee.timing.durations import seconds
    from fusee.timing.moments import parse_time

    text = text.strip()
    if text[:4].isdecimal() and text[4:5] in ("-", "/"):
        return parse_time(text, zone)
    try:
        return 0.0 if text.lower() == "now" else seconds(text.removeprefix("in "), what)
    except UsageError:
        raise UsageError(
            f"{what} is {text[:100]!r}; give a time such as '2027-03-01 09:30', a duration from "
            "now such as 10m, or now."
        ) from None
