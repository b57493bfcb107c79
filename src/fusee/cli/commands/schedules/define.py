"""`fusee add`, `edit`, `rename` and `remove`: commands and schedules that live in the database."""

import os
from typing import Any

import click

from fusee.admin.listings import nodes, schedules
from fusee.admin.operations import data_schedules, renaming, switches
from fusee.admin.operations.ownership import owner_of
from fusee.cli import flags, formats, output
from fusee.cli.context import Context, pass_context
from fusee.config import machine
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.targets import require_apprise
from fusee.model.schedules.plans import REPEATED, TIMED
from fusee.model.text import paths

_SHELL_OPERATORS = ("|", "||", "&&", ">", ">>", "2>&1")
_OPTIONS = flags.together(
    flags.section(
        "When",
        flags.for_options(opts.in_scope("rule").values()),
        flags.switch("manual", "No schedule: it runs when it is triggered or enqueued."),
    ),
    flags.section("Schedule", flags.for_options(opts.in_scope("schedule").values())),
    flags.section("Command", flags.for_options(opts.COMMAND.values())),
    flags.section("Each job", flags.for_options(opts.JOB.values())),
)


class _TakesCommand(flags.Sectioned):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Without `--`, an option that was meant for the user's program would be taken as ours."""
        typed = list(args)
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(
                f"{error.format_message()} An option of your own command needs -- before that."
            )
        words = list(ctx.params.get("command") or ())
        if words and not _is_last(words, typed, ctx.params["name"]):
            ctx.fail(f"Put the command last, after --: fusee {self.name} NAME [OPTIONS] -- COMMAND")
        return rest


def _is_last(command: list[str], typed: list[str], name: str) -> bool:
    """Whether the command ends the line, and is all that follows `--` apart from the name."""
    if "--" in typed:
        after_dashes = typed[typed.index("--") + 1 :]
        return after_dashes in (command, [name, *command])
    return typed[-len(command) :] == command


@click.command(cls=_TakesCommand, options_metavar="")
@click.argument("name", metavar="NAME [OPTIONS] --")
@click.argument("command", nargs=-1, metavar="COMMAND...")
@flags.flag("task", "TASK", "Instead of a command: a task or command to enqueue at these times.")
@flags.flag("args", "JSON", "The arguments for --task, as an object or an array.")
@_OPTIONS
@flags.section("Loop", flags.for_options([opts.LOOP["idle"]]))
@flags.any_host
@click.option("--off", is_flag=True, help="Store it switched off.")
@click.option("--replace", is_flag=True, help="Replace what is stored under this name.")
@pass_context
def add(
    context: Context,
    /,
    name: str,
    command: tuple[str, ...],
    task: str | None,
    args: str | None,
    any_host: bool,
    off: bool,
    replace: bool,
    **values: Any,
) -> None:
    """Store a command, or a call of a task, and when it runs.

    \b
      fusee add report --cron '0 7 * * mon' -- php report.php --weekly
      fusee add sync --every 30s --between 8:00-18:00 -- './sync | logger'
      fusee add reindex --manual -- ./reindex.sh
      fusee add digest:7 --cron '0 8 * * *' --task shop.digest --args '{"user": 7}'

    One argument is shell text, and several are a program and its arguments. It runs in this
    folder and with this PATH. Give one of --every, --cron, --reboot, --loop, --poll and --manual.
    """
    options = _options(command, values)
    if task is not None:
        _add_call(context, name, task, args or "{}", options, off=off, replace=replace)
        return
    if args is not None:
        raise UsageError("--args are the arguments of a task; name that task with --task.")
    if not command:
        raise UsageError(f"There is no command to run. Write: fusee add {name} ... -- COMMAND")
    if not options.pop("manual", None) and options.keys().isdisjoint((*TIMED, *REPEATED)):
        raise UsageError(
            f"{name!r} has no time; give --every 10m, --cron '0 7 * * *', --reboot, --loop 1, "
            "or --manual for a command that runs only when it is triggered."
        )
    options.setdefault("cwd", paths.here())
    options["env"] = {"PATH": os.environ.get("PATH", os.defpath), **options.get("env", {})}
    options["enabled"] = not off
    database = context.database(create=True)
    owner = owner_of(database, options.pop("hosts", None), any_host=any_host)
    changed = switches.add(
        database, name, options, replace=replace, declared=context.target.declarations, owner=owner
    )
    done = f"Added {name}" if changed else f"{name} is already stored like this"
    context.changed(f"{done}, switched off" if off else done)
    _show_next_run(context, name)
    _warn_of_mistakes(options, context.target.declarations.variables)
    if cause := nodes.why_untrusted(database):
        output.warn(
            f"Warning: a node will not run it, since {cause}. If you trust them all, start the "
            f"node with `{context.command('run', '--allow-stored-commands')}`."
        )


def _add_call(
    context: Context,
    name: str,
    task: str,
    args: str,
    options: dict[str, Any],
    *,
    off: bool,
    replace: bool,
) -> None:
    if "command" in options:
        raise UsageError("Both --task and a command were given; a schedule runs one of them.")
    if options.keys().isdisjoint(TIMED):
        raise UsageError(f"{name!r} has no time; give --every 10m or --cron '0 7 * * *'.")
    registry = context.target.registry
    added = data_schedules.add(
        context.database(create=True),
        name,
        task,
        args,
        options | ({"enabled": False} if off else {}),
        replace=replace,
        handlers=registry.handlers if registry else None,
        declared=context.target.declarations,
    )
    context.changed(f"Added {name}" if added["changed"] else f"{name} is already stored like this")
    _show_next_run(context, name)
    if added["warning"]:
        output.warn(f"Warning: {added['warning']}")


@click.command(cls=_TakesCommand, options_metavar="")
@click.argument("name", metavar="NAME [OPTIONS]")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@flags.flag("next-run", "TIME", "Move its next run, once: a time, a duration from now, or now.")
@flags.any_host
@flags.flag("unset", "OPTION", "Take an option away. Repeatable.", multiple=True)
@flags.flag("unset-env", "NAME", "Take a variable away. Repeatable.", multiple=True)
@_OPTIONS
@flags.section("Loop", flags.for_options(opts.LOOP.values()))
@pass_context
def edit(
    context: Context,
    /,
    name: str,
    command: tuple[str, ...],
    next_run: str | None,
    any_host: bool,
    unset: tuple[str, ...],
    unset_env: tuple[str, ...],
    **values: Any,
) -> None:
    """Change a schedule or a stored command, while it runs.

    \b
      fusee edit report --cron '30 6 * * mon' --timeout 10m
      fusee edit report --next-run '2027-03-01 09:30'
      fusee edit report --unset timeout -- php report.php --short

    For a schedule that is declared in code or a file, the changes stand until that declaration
    changes.
    """
    options = _options(command, values)
    if options.pop("manual", None):
        # None takes an option away. A command without a schedule still has a description.
        removed = {option: None for option in opts.SCHEDULE if option != "description"}
        options = removed | dict.fromkeys(REPEATED) | options
    if unset_env:
        options["env"] = dict.fromkeys(unset_env) | options.get("env", {})
    for word in (*unset, "hosts") if any_host else unset:
        option = word.lstrip("-").replace("-", "_")
        if options.get(option) is not None:
            raise UsageError(f"{option} is both set and unset; leave one of them out.")
        options[option] = None
    if not options and next_run is None:
        raise UsageError("Nothing to change was given; `fusee edit --help` lists the options.")
    database = context.database()
    when = None
    if next_run is not None:
        zone = schedules.zone_of(database, name, options)
        when = flags.time_or_duration(next_run, "--next-run", zone)
    switches.edit(database, name, options, when, context.target.declarations)
    context.changed(f"Changed {name}")
    _show_next_run(context, name)


@click.command()
@click.argument("name")
@pass_context
def remove(context: Context, name: str) -> None:
    """Remove a stored command or schedule. A running job finishes, and the history stays."""
    switches.remove(context.database(), name, context.target.declarations)
    context.changed(f"Removed {name}")


@click.command()
@click.argument("old")
@click.argument("new")
@pass_context
def rename(context: Context, old: str, new: str) -> None:
    """Rename a schedule, a command or a task, and keep its history.

    If it is declared in code or a file, rename it there and reload, and then run this.
    """
    renaming.rename(context.database(), old, new, context.target.declarations)
    context.changed(f"Renamed {old} to {new}")


def _options(command: tuple[str, ...], values: dict[str, Any]) -> dict[str, Any]:
    options = flags.given(values)
    if options.get("cron", "").strip().lower() == "@reboot":
        del options["cron"]
        options["reboot"] = True
    times = [name for name in (*TIMED, "loop", "manual") if name in options]
    if len(times) > 1:
        raise UsageError(f"Both --{times[0]} and --{times[1]} were given; give one of them.")
    if "manual" in options and "poll" in options:
        raise UsageError("Both --poll and --manual were given; give one of them.")
    if command:
        options["command"] = command[0] if len(command) == 1 else list(command)
    require_apprise(options.get("notify", ()))
    return options


def _show_next_run(context: Context, name: str) -> None:
    if placement := schedules.placement(context.database(), name):
        output.say(f"It runs only on {', '.join(placement)}.")
    if not schedules.exists(context.database(), name):
        output.say(
            f"It has no schedule. Run it with `{context.command('trigger', name)}`, "
            f"or give it arguments with `{context.command('enqueue', name)} JSON`."
        )
        return
    found = schedules.get(context.database(), name)
    output.fields({"Rule": found["rule"], "Next run": formats.moment(found["next_run"])})
    if found["status"] in ("OFF", "STOP"):
        output.say(f"It is {found['status']}; `{context.command('on', name)}` switches it on.")


def _warn_of_mistakes(options: dict[str, Any], app_variables: dict[str, str]) -> None:
    """Only warnings, since the node may be on another machine."""
    for missing in machine.missing_for(options, app_variables):
        output.warn(f"Warning: {missing.cause}")
    command = options.get("command")
    arguments = command if isinstance(command, list) else []
    operators = [word for word in arguments if word in _SHELL_OPERATORS]
    if operators:
        output.warn(
            f"Warning: {operators[0]!r} is passed on as a plain argument. For the shell to read "
            "it, put the whole command in one pair of quotes."
        )
