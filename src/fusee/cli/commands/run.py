"""`fusee run` and `fusee tick`: a node, for good or for a minute."""

import logging
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from fusee.cli.context import Context, pass_context
from fusee.cli.flags import Sectioned, flag, section, switch, together, whole
from fusee.errors import UsageError
from fusee.model.paths import absolute

if TYPE_CHECKING:
    from fusee.node.settings import Program

_NODE = together(
    whole("workers", "The most jobs to run at once. Default: four for each core."),
    flag("queues", "A,B", "Serve only these queues."),
    flag("crontab", "FILE", "Run this crontab's lines too. Repeatable.", multiple=True),
    switch("system", "The crontab has a user column, as /etc/crontab has."),
    switch("allow-stored-commands", "Run stored commands even if others can write the database."),
    flag("shutdown-timeout", "DURATION", "How long a stop waits for running jobs. Default: 25s."),
    section(
        "Log and history",
        flag("log-file", "FILE", "Write the log here, and rotate it."),
        flag("log-format", "text|json", "Default: text."),
        flag("log-size", "SIZE", "Rotate the log file at this size. Default: 10MB."),
        flag("keep-done", "DURATION", "Keep done jobs this long. Default: 7d."),
        flag("keep-failed", "DURATION", "Keep failed and cancelled jobs this long. Default: 90d."),
        whole("keep-rows", "The most jobs to keep in each finished state. Default: 1000000."),
    ),
    section(
        "Workers",
        whole("concurrency", "Async jobs at once in one worker. Default: 256."),
        whole("max-jobs", "Replace a worker after this many jobs."),
        flag("max-memory", "SIZE", "Replace a worker once it holds this much, as 500MB."),
        flag("idle-timeout", "DURATION", "A spare worker leaves after this long. Default: 30s."),
        switch("spawn", "Start each worker afresh, and never fork one."),
    ),
    section(
        "On PostgreSQL and MySQL",
        flag("lease", "DURATION", "Others take a silent node's jobs after this. Default: 15s."),
        flag("freeze-limit", "DURATION", "End jobs that an outage froze this long. Default: 2m."),
    ),
)


@click.command(cls=Sectioned)
@switch("drain", "Fire no schedule, and exit once no job is ready, blocked or running.")
@flag("web", "[ADDR]", "Serve the dashboard too.", is_flag=False, flag_value="")
@switch("detach", "Go into the background; see `fusee daemon`.")
@flag("pidfile", "FILE", "Keep a PID file here.")
@switch("reload", "Load the app again whenever one of its files changes.")
@click.option("--for", "duration", metavar="DURATION", help="Stop after this long.")
@_NODE
@pass_context
def run(context: Context, /, web: str | None, **options: Any) -> None:
    """Run schedules and jobs until stopped.

    Ctrl-C or SIGTERM lets running jobs finish, and a second one ends them. SIGHUP reloads.
    """
    if web is not None:
        from fusee.web import address, require_extra

        address.parse(web or None)  # now, or the node would start it again and again
        require_extra()
        words = [*context.target.arguments(), "web", *filter(None, [web])]
        options["companions"] = [[sys.executable, "-m", "fusee", *words]]
    _serve(context, **options)


@click.command(cls=Sectioned)
@click.option("--for", "duration", metavar="DURATION", default="1m", help="Default: 1m.")
@click.option("-v", "--verbose", is_flag=True, help="Log everything, even with no terminal.")
@_NODE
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
    paths, target = [absolute(path) for path in crontab], context.target

    def provide() -> "Program":
        program = target.program()
        if paths:
            from fusee.config.crontab import specs

            declared = program.declarations.plus(specs.declarations(paths, system))
            program = replace(program, declarations=declared, files=(*program.files, *paths))
        return program

    serve(provide, **{name: value for name, value in options.items() if value is not None})
