"""`fusee check`."""

import os
from dataclasses import asdict

import click

from fusee.cli import flags, output
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError
from fusee.model.text.cleaning import counted


@click.command()
@click.argument("files", nargs=-1, metavar="[PATH]...")
@flags.system_crontab
@click.option("--syntax-only", is_flag=True, help="Do not look for programs, folders and users.")
@output.json_option
@pass_context
def check(
    context: Context, files: tuple[str, ...], system: bool, syntax_only: bool, as_json: bool
) -> int:
    """List every problem of a TOML file, a crontab, a folder of crontabs or a Python app.

    Without a file, it checks the app. No job runs, and no database is opened.
    """
    from fusee.config import checks
    from fusee.config.app_check import check_app
    from fusee.config.crontab import folders
    from fusee.config.sources import source_from

    names = list(files)
    if not names and context.target.app is not None:
        names = [context.target.app]
    if not names:
        raise UsageError("There is nothing to check; name a TOML file, a crontab or a Python app.")
    is_python_target = not files and not context.target.toml_file
    problems = []
    lines: list[str] = []
    if files:
        chosen = folders.select(files)
        lines += [f"Skipped, as cron does: {skipped}" for skipped in chosen.skipped]
        if not (names := chosen.files):
            lines.append(f"There is no crontab in {', '.join(files)}.")
    for name in names:
        if is_python_target or name.lower().endswith(".py"):
            declared, found = check_app(
                source_from(name, os.getcwd()), syntax_only=syntax_only, is_alone=True
            )
        else:
            declared, found = checks.check_file(name, system=system, syntax_only=syntax_only)
        problems += found
        lines += map(str, found)
        if found:
            lines.append(f"{name} has {counted(len(found), 'problem')}.")
        else:
            schedules = counted(len(declared.schedules), "schedule")
            tasks = counted(len(declared.tasks) - len(declared.schedules), "task")
            lines.append(f"{name} is fine: {schedules}, {tasks}.")
    if as_json:
        output.print_json([asdict(problem) for problem in problems])
    else:
        output.say("\n".join(lines))
    return 1 if problems else 0
