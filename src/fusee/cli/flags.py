"""Makes flags from the tables of options, and reads the given flags back as options.

Only numbers are converted here. The options' own types check the values.
"""

import os
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import click

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations import retry
from fusee.model.options import Option
from fusee.model.text import paths
from fusee.timing.durations import format_duration, seconds
from fusee.timing.since import Since, parse_since
from fusee.timing.typed import begins_with_year

Decorator = Callable[[Any], Any]

_NUMBER = opts.ValueType(opts.unchecked, float, flag_type=float)
_POLICY = opts.one_of(*retry.POLICIES)
_RETRY_FIELDS = ("policy", "delay", "cap", "jitter")

# A flag holds one plain value, so an option with a richer one has further flags after its own.
# `given` folds them back into that option.
EXTRA_FLAGS = {
    "retry": [
        Option(
            "retry_policy",
            "job",
            _POLICY,
            help="How the waits between retries grow.",
            details="Each is a [policy](queue.md#retries). The retry flags are set together, so "
            "`edit` needs all that differ from the defaults.",
            default=opts.default("retry")["policy"],
        ),
        Option("retry_delay", "job", opts.DURATION, help="The wait that they grow from."),
        Option("retry_cap", "job", opts.DURATION, help="The longest wait."),
        Option(
            "retry_jitter",
            "job",
            _NUMBER,
            help="Vary each wait by this share, 0 to 1.",
            placeholder="SHARE",
        ),
    ],
    "ordered": [
        Option(
            "ordered_strict",
            "job",
            opts.BOOLEAN,
            help="The same, and a job that has failed for good holds back the rest.",
        ),
    ],
    "unique": [
        Option(
            "unique_key",
            "job",
            opts.TEXT,
            help="Make no job while one with this key is unfinished.",
            placeholder="KEY",
        ),
    ],
}

system_crontab = click.option(
    "--system", is_flag=True, help="A crontab with a user column, as /etc/crontab."
)
any_host = click.option(
    "--any-host", is_flag=True, help="On a server's database: let any host run it, not only this."
)


def flag(name: str, metavar: str, text: str, **more: Any) -> Decorator:
    """A flag that belongs to one command, and is in no table."""
    return click.option(f"--{name}", metavar=metavar, help=text, **more)


def switch(name: str, text: str) -> Decorator:
    """Gives True or None, so that a switch that was left out changes nothing."""
    return click.option(f"--{name}", is_flag=True, default=None, help=text)


def since(text: str, default: str | None = None) -> Decorator:
    def parse(ctx: click.Context, param: click.Parameter, value: str | None) -> Since | None:
        return None if value is None else parse_since(value, "--since")

    return flag("since", "WHEN", f"{text} As 2h, or a time.", default=default, callback=parse)


def for_options(options: Iterable[Option]) -> Decorator:
    """The flags of these options. The value of a flag that is left out is None."""
    return together(*map(_click_option, with_flags(options)))


def with_flags(options: Iterable[Option]) -> list[Option]:
    """The options that have a flag, each followed by its extra flags."""
    found = []
    for option in options:
        if option.has_flag:
            found += [option, *EXTRA_FLAGS.get(option.name, [])]
    return found


def _click_option(option: Option) -> Decorator:
    if option.type.flag_type is bool:
        return click.option(
            spelling(option), option.name, is_flag=True, default=None, help=_help(option)
        )
    return click.option(
        spelling(option),
        option.name,
        type=option.type.flag_type,
        multiple=option.type.repeatable,
        metavar=placeholder(option),
        help=_help(option),
    )


def spelling(option: Option) -> str:
    """A switch that is on by default also needs a way to turn it off."""
    if option.default is True:
        return f"{option.flag}/--no-{option.flag.removeprefix('--')}"
    return option.flag


def placeholder(option: Option) -> str:
    return option.placeholder or option.type.placeholder


def default_text(option: Option) -> str:
    """The default as it would be typed, or nothing if the option does nothing until it is set."""
    if option.default_text:
        return option.default_text
    if option.default is None or option.default is False:
        return ""
    if option.default is True:
        return "on"
    if option.type.is_duration:
        return format_duration(option.default)
    return str(option.default)


def _help(option: Option) -> str:
    sentences = [option.help]
    if option.type.repeatable:
        sentences.append("Repeatable.")
    if default := default_text(option):
        sentences.append(f"Default: {default}.")
    return " ".join(sentences)


def together(*decorators: Decorator) -> Decorator:
    """One decorator that does what these do when they are stacked in this order."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def section(title: str, *decorators: Decorator) -> Decorator:
    """Flags that the help of a `Sectioned` command lists under their own heading."""

    def decorate(function: Any) -> Any:
        count_before = len(getattr(function, "__click_params__", ()))
        function = together(*decorators)(function)
        for param in function.__click_params__[count_before:]:
            param.section = title
        return function

    return decorate


class Sectioned(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "section", "Options"), []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows, col_max=26)


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The flags that were used, as options."""
    options: dict[str, Any] = {}
    for name, value in values.items():
        if value is not None and value != ():
            options[name] = list(value) if isinstance(value, tuple) else value
    _fold_retry_flags(options)
    if "unique_key" in options:
        options["unique"] = options.pop("unique_key")
    if options.pop("ordered_strict", None):
        options["ordered"] = "strict"
    if "env" in options:
        options["env"] = dict(map(_variable, options["env"]))
    if "env_file" in options:
        options["env_file"] = [path and paths.absolute(path) for path in options["env_file"]]
    if "cwd" in options:
        options["cwd"] = paths.absolute(options["cwd"])
    return options


def _fold_retry_flags(options: dict[str, Any]) -> None:
    policy = {}
    for field in _RETRY_FIELDS:
        if f"retry_{field}" in options:
            policy[field] = options.pop(f"retry_{field}")
    if not policy:
        return
    if "policy" in policy:  # Checked here, so that the message names the flag and its choices.
        policy["policy"] = _POLICY.parse(policy["policy"], "--retry-policy")
    if "retry" in options:
        policy["retries"] = options["retry"]
    options["retry"] = policy


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if equals:
        return name, value
    if name not in os.environ:
        raise UsageError(f"--env {name!r} has no value, and is not set here; write NAME=VALUE.")
    return name, os.environ[name]


def time_or_duration(text: str, what: str, zone: str | None = None) -> datetime | float:
    """A time that begins with its year, or seconds from now."""
    text = text.strip()
    if begins_with_year(text):
        from fusee.timing.wall_clock import parse_time

        return parse_time(text, zone)
    if text.lower() == "now":
        return 0.0
    try:
        return seconds(text.removeprefix("in "), what)
    except UsageError:
        raise UsageError(
            f"{what} is {text[:100]!r}; give a time such as '2027-03-01 09:30', a duration from "
            "now such as 10m, or now."
        ) from None
