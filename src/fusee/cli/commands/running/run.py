"""`fusee run` and `fusee tick`: a node, for good or for a minute."""

import logging
import sys
from dataclasses import replace
from typing import Any

import click

from fusee.cli import flags
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError
from fusee.model.text.paths import absolute
from fusee.node import settings
from fusee.node.settings import Program


def _settings_in(section: str) -> flags.Decorator:
    return flags.section(section, flags.for_options(settings.in_section(section)))


_COMMON_FLAGS = flags.together(
    _settings_in(settings.GENERAL),
    flags.flag(
        "crontab",
        "PATH",
        "Run this crontab too, or this folder of them. Repeatable.",
        multiple=True,
    ),
    flags.switch("system", "The crontab has a user column, as /etc/crontab has."),
    _settings_in(settings.HISTORY),
    _settings_in(settings.WORKERS),
    _settings_in(settings.SERVERS),
)


@click.command(cls=flags.Sectioned)
@flags.flag("web", "[ADDR]", "Serve the dashboard too.", is_flag=False, flag_value="")
@_settings_in(settings.PROCESS)
@_COMMON_FLAGS
@pass_context
def run(context: Context, /, web: str | None, **options: Any) -> None:
    """Run schedules and jobs until stopped.

    Ctrl-C or SIGTERM lets running jobs finish, and a second one ends them. SIGHUP reloads.
    """
    if web is not None:
        from fusee.web import address, require_extra

        # Checked now, or the node would start a dashboard that fails again and again.
        address.parse(web or None)
        require_extra()
        words = [*context.target.arguments(), "web"]
        if web:
            words.append(web)
        options["companions"] = [[sys.executable, "-m", "fusee", *words]]
    _serve(context, **options)


@click.command(cls=flags.Sectioned)
@click.option("--for", "duration", metavar="DURATION", default="1m", help="Default: 1m.")
@click.option("-v", "--verbose", is_flag=True, help="Log everything, even with no terminal.")
@_COMMON_FLAGS
@pass_context
def tick(context: Context, /, verbose: bool, **options: Any) -> None:
    """Serve one minute, for hosts that allow cron but no daemon.

    \b
      * * * * * cd ~/shop && fusee tick

    Schedules keep their seconds. When the minute is over, running jobs finish, however long
    they take, and the next tick may start meanwhile. Since cron mails whatever is printed, only
    warnings are logged unless there is a terminal or a --log-file.
    """
    if not (verbose or options["log_file"] or options["log_format"] or sys.stderr.isatty()):
        from fusee.node import journal

        journal.log.setLevel(logging.WARNING)
    _serve(context, **options)


def _serve(context: Context, crontab: tuple[str, ...], system: bool, **options: Any) -> None:
    from fusee.daemon.service import serve

    if system and not crontab:
        raise UsageError("--system describes a crontab; name one with --crontab FILE.")
    if "-" in crontab:
        raise UsageError("--crontab needs a file, since a reload reads it again.")
    paths = [absolute(path) for path in crontab]
    target = context.target
    warned: set[object] = set()

    def read_program() -> Program:
        program = target.program()
        if paths:
            from fusee.config.crontab import folders, specs
            from fusee.node import journal

            chosen = folders.select(paths)
            for skipped in set(chosen.skipped) - warned:
                journal.warn(f"not running {skipped}")
            warned.update(chosen.skipped)
            declared = program.declarations.plus(specs.declarations(chosen.files, system=system))
            files = (*program.files, *dict.fromkeys([*paths, *chosen.files]))
            program = replace(program, declarations=declared, files=files)
        return program

    serve(read_program, **{name: value for name, value in options.items() if value is not None})
