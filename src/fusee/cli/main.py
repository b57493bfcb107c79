"""The main group: finds the command, and turns errors into messages and exit codes."""

import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from fusee import __version__
from fusee.cli import output
from fusee.cli.context import Context
from fusee.errors import FuseeError, UsageError, suggest

EXIT_INTERRUPTED = 130

# By section of the help: each command's `module:attribute`, imported only when it is used.
_SECTIONS = {
    "Run": {
        "run": "commands.run:run",
        "tick": "commands.run:tick",
        "daemon": "commands.daemon:daemon",
        "web": "commands.web:web",
    },
    "Schedules": {
        "add": "commands.define:add",
        "edit": "commands.define:edit",
        "remove": "commands.define:remove",
        "on": "commands.switch:on",
        "off": "commands.switch:off",
        "stop": "commands.switch:stop",
        "trigger": "commands.switch:trigger",
        "status": "commands.status:status",
        "why": "commands.status:why",
        "logs": "commands.logs:logs",
        "next": "commands.preview:next_",
        "import": "commands.files:import_",
        "export": "commands.files:export",
        "check": "commands.files:check",
    },
    "Jobs and queues": {
        "enqueue": "commands.enqueue:enqueue",
        "jobs": "commands.jobs:jobs",
        "show": "commands.jobs:show",
        "retry": "commands.control:retry",
        "cancel": "commands.control:cancel",
        "queues": "commands.queues:queues",
        "pause": "commands.queues:pause",
        "resume": "commands.queues:resume",
        "heartbeat": "main:heartbeat",
    },
    "Locks": {
        "lock": "main:lock",
        "locks": "commands.locks:locks",
    },
    "Upkeep": {
        "nodes": "commands.queues:nodes",
        "health": "commands.health:health",
        "metrics": "commands.health:metrics",
        "notify": "commands.health:notify",
        "backup": "commands.health:backup",
        "migrate": "commands.migrate:migrate",
    },
}
COMMANDS = {name: home for section in _SECTIONS.values() for name, home in section.items()}

_TARGET_OPTIONS = (
    ("app", ["-A", "--app"], "APP", "shop.py, pkg.module[:app] or fusee.toml. Also FUSEE_APP."),
    ("db", ["--db"], "URL", "A SQLite file, or a server's URL. Also FUSEE_DB."),
    ("name", ["--app-name"], "NAME", "One of the apps in a database. Also FUSEE_APP_NAME."),
)


def _add_target_options(command: click.Command, hidden: bool = True) -> None:
    """They may follow a command's name too, unless it has an option that is spelt the same."""
    taken = {flag for param in command.params for flag in param.opts}
    for key, flags, metavar, text in _TARGET_OPTIONS:

        def keep(ctx: click.Context, _: object, value: str | None, key: str = key) -> None:
            if value is not None:
                ctx.ensure_object(Context).settings[key] = value

        if taken.isdisjoint(flags):
            names = [*flags, f"target_{key}"]
            shown: dict[str, Any] = {"metavar": metavar, "help": text, "hidden": hidden}
            command.params.append(click.Option(names, callback=keep, expose_value=False, **shown))
    for child in getattr(command, "commands", {}).values():
        _add_target_options(child)


class _Lazy(click.Group):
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
        if ctx.params.get("as_json"):  # given before the command, whose option it is
            end = args.index("--") if "--" in args else len(args)
            args = [*args[:end], "--json", *args[end:]]
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            found = {name: self.get_command(ctx, name) for name in names}
            rows = [(name.ljust(9), c.get_short_help_str(66)) for name, c in found.items() if c]
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(
    cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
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
    ctx.call_on_close(ctx.ensure_object(Context).close)


_add_target_options(cli, hidden=False)


def _quick(name: str, text: str) -> click.Command:
    """Stands in the help for a command that the console script starts without this parser."""

    @click.pass_context
    def start(ctx: click.Context, /) -> None:
        settings = ctx.ensure_object(Context).settings
        ctx.exit(import_module(f"fusee.cli.{name}").main(ctx.args, settings))

    untouched = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, untouched, start, help=text, add_help_option=False)


lock = _quick("lock", "Run a command unless another run holds the lock.")
heartbeat = _quick("heartbeat", "From inside a running command: say that it is alive.")


def main(words: list[str] | None = None) -> int:
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # the caller has closed it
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
