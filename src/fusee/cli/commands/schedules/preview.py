"""`fusee next`: when a rule is due."""

from datetime import datetime
from typing import Any

import click

from fusee.cli import flags, output
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.timing import moments
from fusee.timing.durations import seconds
from fusee.timing.rule import Rule
from fusee.timing.wall_clock import parse_time


@click.command("next")
@click.argument("words", nargs=-1, metavar="[EXPR]")
@flags.for_options(opts.in_scope("rule").values())
@flags.flag("after", "TIME", "Count from this time, not from now.")
@click.option(
    "-n", "--count", metavar="N", type=click.IntRange(1, 100_000), default=5, help="Default: 5."
)
@output.json_option
@pass_context
def next_(
    context: Context,
    /,
    words: tuple[str, ...],
    after: str | None,
    count: int,
    as_json: bool,
    **values: Any,
) -> None:
    """Show a rule in words, and its next times.

    \b
      fusee next '0 9 * * mon-fri' --timezone Europe/Berlin
      fusee next 15m --between 8:00-17:00 --days mon-fri -n 20
      fusee next report

    EXPR is cron text, an interval, or the name of a schedule.
    """
    rule = _rule(context, " ".join(words).strip(), flags.given(values))
    start = moments.now() if after is None else moments.to_micros(parse_time(after, rule.zone.key))
    times = _next_times(rule, start, count)
    if as_json:
        output.print_json(times)
    else:
        lines = (f"{time.isoformat()}  {time:%a}" for time in times)
        output.say("\n".join([rule.describe(), *lines]))


def _next_times(rule: Rule, after: int, count: int) -> list[datetime]:
    times: list[datetime] = []
    while len(times) < count:
        due = rule.next_micros(after)
        if due is None:
            break
        times.append(moments.from_micros(due).astimezone(rule.zone))
        after = due
    return times


def _rule(context: Context, text: str, options: dict[str, Any]) -> Rule:
    ways_given = [bool(text), "cron" in options, "every" in options]
    if ways_given.count(True) != 1:
        raise UsageError(
            "Give one rule: cron text in quotes, as '0 9 * * *', or an interval, as 15m."
        )
    interval = text.lower().removeprefix("every ")
    if text.lower().startswith("every ") or _is_duration(interval):
        options["every"] = interval
    elif text[:1].isalpha() and len(text.split()) < 5:
        return _of_schedule(context, text, options)
    elif text:
        options["cron"] = text
    return Rule.from_data(options)


def _is_duration(text: str) -> bool:
    """A bare number is left to the cron parser, whose message says what is missing."""
    try:
        seconds(text)
    except UsageError:
        return False
    return text[-1].isalpha()


def _of_schedule(context: Context, name: str, options: dict[str, Any]) -> Rule:
    from fusee.admin.listings import schedules

    if options:
        raise UsageError(f"{name!r} is read as a schedule's name, which takes only --after and -n.")
    declared = context.target.declarations
    plan = None
    if context.has_database():
        plan = schedules.stored_plan(context.database(), name)
    if plan is None and (spec := declared.schedule(name)):
        plan = schedules.declared_plan(spec)
    if plan is None:
        raise UsageError(
            f"{name!r} is no schedule's name, and no rule such as '0 9 * * *', @daily or 15m."
        )
    if plan.loops or (rule := plan.rule_for(name)) is None:
        raise UsageError(f"{name!r} has no set times: it runs {schedules.in_words(name, plan)}.")
    return rule
