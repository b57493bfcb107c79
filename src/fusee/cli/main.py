"""The main group: finds the command, and turns errors into messages and exit codes."""

import io
import os
import sys
from importlib import import_module
from typing import NamedTuple

import click

from fusee import __version__
from fusee.cli import EXIT_INTERRUPTED, output
from fusee.cli.context import Context
from fusee.errors import FuseeError, UsageError, suggest
from fusee.model.actors import Actor, Interface, acting_as

# Each command's `module:attribute`, by section of the help. It is imported only when it is used.
_SECTIONS = {
    "Run": {
        "run": "commands.running.run:run",
        "tick": "commands.running.run:tick",
        "daemon": "commands.running.daemon:daemon",
        "web": "commands.running.web:web",
    },
    "Schedules": {
        "add": "commands.schedules.define:add",
        "edit": "commands.schedules.define:edit",
        "rename": "commands.schedules.define:rename",
        "remove": "commands.schedules.define:remove",
        "on": "commands.schedules.switch:on",
        "off": "commands.schedules.switch:off",
        "stop": "commands.schedules.switch:stop",
        "trigger": "commands.schedules.switch:trigger",
        "status": "commands.schedules.status:status",
        "why": "commands.schedules.why:why",
        "logs": "commands.schedules.logs:logs",
        "next": "commands.schedules.preview:next_",
        "import": "commands.files.importing:import_",
        "export": "commands.files.export:export",
        "check": "commands.files.check:check",
    },
    "Jobs and queues": {
        "enqueue": "commands.jobs.enqueue:enqueue",
        "jobs": "commands.jobs.listing:jobs",
        "show": "commands.jobs.listing:show",
        "failures": "commands.jobs.failures:failures",
        "retry": "commands.jobs.control:retry",
        "cancel": "commands.jobs.control:cancel",
        "signal": "commands.jobs.signal:signal",
        "queues": "commands.jobs.queues:queues",
        "pause": "commands.jobs.pausing:pause",
        "resume": "commands.jobs.pausing:resume",
        "resources": "commands.jobs.resources:resources",
        "heartbeat": "main:heartbeat",
        "php": "commands.files.php:php",
    },
    "Locks": {
        "lock": "main:lock",
        "locks": "commands.locks:locks",
    },
    "Upkeep": {
        "hosts": "commands.upkeep.hosts:hosts",
        "nodes": "commands.upkeep.nodes:nodes",
        "changes": "commands.upkeep.changes:changes",
        "health": "commands.upkeep.health:health",
        "report": "commands.upkeep.report:report",
        "doctor": "commands.upkeep.doctor:doctor",
        "metrics": "commands.upkeep.health:metrics",
        "notify": "commands.upkeep.notify:notify",
        "backup": "commands.upkeep.backup:backup",
        "migrate": "commands.upkeep.migrate:migrate",
    },
}
COMMANDS = {name: path for section in _SECTIONS.values() for name, path in section.items()}
# An operator needs these in an emergency, which may be that the app or its config file is broken.
_WORK_WITHOUT_APP = (
    *("stop", "off", "on", "pause", "resume", "cancel", "retry", "trigger"),
    *("status", "why", "logs", "jobs", "show", "queues", "nodes", "hosts", "changes", "report"),
    *("failures", "resources"),
)


class _TargetOption(NamedTuple):
    setting: str
    flags: list[str]
    metavar: str
    help: str

    def remember(self, ctx: click.Context, _: click.Parameter, value: str | None) -> None:
        if value is not None:
            ctx.ensure_object(Context).settings[self.setting] = value


_TARGET_OPTIONS = (
    _TargetOption(
        "app", ["-A", "--app"], "APP", "shop.py, pkg.module[:app] or fusee.toml. Also FUSEE_APP."
    ),
    _TargetOption("db", ["--db"], "URL", "A SQLite file, or a server's URL. Also FUSEE_DB."),
    _TargetOption(
        "name", ["--app-name"], "NAME", "One of the apps in a database. Also FUSEE_APP_NAME."
    ),
)


def _add_target_options(command: click.Command, *, hidden: bool = True) -> None:
    """They may follow a command's name too, unless it has an option that is spelt the same."""
    taken = {flag for param in command.params for flag in param.opts}
    for option in _TARGET_OPTIONS:
        if taken.isdisjoint(option.flags):
            command.params.append(
                click.Option(
                    [*option.flags, f"target_{option.setting}"],
                    callback=option.remember,
                    expose_value=False,
                    metavar=option.metavar,
                    help=option.help,
                    hidden=hidden,
                )
            )
    if isinstance(command, click.Group):
        for child in command.commands.values():
            _add_target_options(child)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"fusee.cli.{module}"), attribute)
        _add_target_options(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "help":
            ctx.exit(main([*args[1:], "--help"]))
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]!r}.{suggest(args[0], list(COMMANDS))}")
        if ctx.params.get("as_json"):  # --json came before the command that it belongs to.
            end = args.index("--") if "--" in args else len(args)
            args = [*args[:end], "--json", *args[end:]]
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            rows = []
            for name in names:
                if command := self.get_command(ctx, name):
                    rows.append((name.ljust(9), command.get_short_help_str(66)))
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, message="fusee %(version)s")
@click.option("--json", "as_json", is_flag=True, hidden=True)
@click.pass_context
def cli(ctx: click.Context, as_json: bool) -> None:
    """Locks, a scheduler and a durable job queue, for Python functions and any command.

    \b
      fusee add report --cron '0 7 * * *' -- php report.php
      fusee run
      fusee status

    With no app and no database named, and no fusee.toml in this folder, it uses your own
    database, as crontab uses your own table.
    """
    context = ctx.ensure_object(Context)
    context.works_without_app = ctx.invoked_subcommand in _WORK_WITHOUT_APP
    ctx.call_on_close(context.close)
    ctx.with_resource(acting_as(Actor(Interface.COMMAND_LINE)))


_add_target_options(cli, hidden=False)


def _stand_in(name: str, text: str) -> click.Command:
    """Stands in the help for a command that the console script starts without this parser."""

    @click.pass_context
    def start(ctx: click.Context, /) -> None:
        settings = ctx.ensure_object(Context).settings
        ctx.exit(import_module(f"fusee.cli.{name}").main(ctx.args, settings))

    pass_everything_on = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(
        name, context_settings=pass_everything_on, callback=start, help=text, add_help_option=False
    )


lock = _stand_in("lock", "Run a command unless another run holds the lock.")
heartbeat = _stand_in("heartbeat", "From inside a running command: say that it is alive.")


def main(words: list[str] | None = None) -> int:
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # The caller has closed it.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        # Windows has no shell to expand a `*`, and click would do so in cron text too.
        code = cli.main(words, "fusee", standalone_mode=False, windows_expand_args=False)
    except click.ClickException as error:
        text = io.StringIO()
        error.show(text)
        output.warn(text.getvalue().rstrip())
        return error.exit_code
    except FuseeError as error:
        output.warn(f"Error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        output.warn(f"Error: {error}")
        return 1
    except (click.Abort, KeyboardInterrupt):
        return EXIT_INTERRUPTED
    return code if isinstance(code, int) else 0
