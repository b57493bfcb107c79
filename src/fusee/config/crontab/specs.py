"""A crontab's lines as commands that behave as they did under cron."""

import os
import re
import shutil
from collections import Counter

from fusee.config.commands import Commands
from fusee.config.crontab import folders, reading
from fusee.config.crontab.reading import CronJob
from fusee.config.crontab.variables import home_of
from fusee.config.files import read_bytes, source_name
from fusee.config.problems import refuse
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.tasks import Declarations
from fusee.system.processes.accounts import own_name

_AS_CRON = {"at_most_once": True, "on_error": "continue", "missed": "skip", "inherit_env": False}


def declarations(paths: list[str], *, system: bool = False) -> Declarations:
    """The lines of files that run together. Raises UsageError, which names each bad line."""
    declared = Declarations([], [], [])
    names: Counter[str] = Counter()
    for path in paths:
        found = parse(read_bytes(path, reading.MAX_BYTES), path, system=system, names=names)
        refuse(found.problems)
        declared = declared.plus(found.declarations())
    return declared


def parse(
    data: bytes,
    path: str,
    *,
    system: bool = False,
    user: str | None = None,
    names: Counter[str] | None = None,
) -> Commands:
    """Where cron keeps a file says whose it is, and whether it has a user column."""
    place = os.path.abspath(path)
    folder, name = os.path.split(place)
    system = system or place == "/etc/crontab" or folder == folders.SYSTEM_FOLDER
    if system and user:
        raise UsageError("A system crontab names the user on each line; leave out --user.")
    owner = user or (name if folders.SPOOL.fullmatch(folder) else own_name())
    source = source_name(path)
    table = reading.parse_crontab(data, system=system, source=source, owner=owner, names=names)
    found = Commands(source, notes=table.notes, problems=table.problems)
    for job in table.jobs:
        if not system and (word := _user_column(job)):
            found.add_problem(
                job.line,
                f"The command begins with {word!r}, which is a user and no program. Read the file "
                "with --system, or give the program's full path.",
            )
        found.add(job.name, _options(job, owner), job.line)
    found.problems.sort(key=lambda problem: problem.line)
    return found


def _user_column(job: CronJob) -> str | None:
    """The command's first word, if that is a user of this machine and no program."""
    found = re.match(r"([a-z][\w-]*)[ \t]+[^-\s]", job.command)
    if found and home_of(found[1]) and not shutil.which(found[1], path=job.env["PATH"]):
        return found[1]
    return None


def _options(job: CronJob, owner: str | None) -> opts.Options:
    own = {
        "command": job.command,
        "cron": job.cron,
        "reboot": job.reboot or None,
        "timezone": None if job.reboot else job.timezone,
        "spread": job.spread,
        "description": job.description,
        "group": job.group,
        # The user is always named: a node that root runs later must not run a user's line as root.
        "user": job.user or owner,
        # Debian's cron carries on where a home is missing, as that of www-data often is.
        "cwd": job.cwd if job.cwd and os.path.isdir(job.cwd) else os.path.abspath(os.sep),
        "env": job.env,
        "shell": job.shell,
        "stdin": job.stdin or "",
        "mailto": job.mailto or None,
        "mail_on": "failure" if job.mailto and job.mail_only_on_failure else None,
    }
    return opts.merged(_AS_CRON, own)
