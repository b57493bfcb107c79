"""Picks the crontabs out of a folder such as /etc/cron.d, as this machine's cron would."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fusee.config.crontab.variables import home_of, system_family
from fusee.errors import UsageError
from fusee.model.text.cleaning import printable

MAX_FILES = 2000

SYSTEM_FOLDER = "/etc/cron.d"
SPOOL = re.compile(r"/var/(?:spool/cron(?:/crontabs|/tabs)?|cron/tabs|at/tabs)")
_WITH_CRONIE = frozenset({"rhel", "fedora", "suse", "arch"})
_DEBIAN_NAME = re.compile(r"[A-Za-z0-9_-]+")
_LEFTOVER_NAME = re.compile(r"[.#].*|.*(~|\.rpm(save|orig|new)|\.cronhostname)", re.DOTALL)


class Skipped(NamedTuple):
    path: str
    cause: str

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.cause}")


class Selection(NamedTuple):
    files: list[str]
    folders: list[str]
    skipped: list[Skipped]


def select(paths: Sequence[str]) -> Selection:
    """The files that the paths stand for, each once.

    A file that is named by itself is always taken. Several files of a `cron.d` are what a shell
    makes of `cron.d/*`, which includes the leftovers that cron does not run.
    """
    globbed = _globbed(paths)
    folders = [path for path in paths if os.path.isdir(path) and path not in globbed]
    files: dict[str, str] = {}
    skipped = []
    for path in paths:
        is_judged = path in folders or path in globbed
        for file in _members(path) if path in folders else [path]:
            if is_judged and (cause := _why_cron_skips(file)):
                skipped.append(Skipped(file, cause))
            else:
                files.setdefault(os.path.realpath(file), file)
    return Selection(list(files.values()), folders, skipped)


def _globbed(paths: Sequence[str]) -> set[str]:
    """The paths that lie in a `cron.d` together with another of them."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[os.path.dirname(os.path.abspath(path))].append(path)
    return {
        path
        for folder, members in by_folder.items()
        if os.path.basename(folder) == "cron.d" and len(members) > 1
        for path in filter(os.path.lexists, members)
    }


def _members(folder: str) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise UsageError(f"{printable(folder)} cannot be read: {error.strerror}.") from None
    if len(names) > MAX_FILES:
        raise UsageError(
            f"{printable(folder)} has {len(names):,} files, and the limit for a folder of "
            f"crontabs is {MAX_FILES:,}."
        )
    return [os.path.join(folder, name) for name in sorted(names)]


def _why_cron_skips(path: str) -> str | None:
    folder, name = os.path.split(os.path.abspath(path))
    is_spooled = bool(SPOOL.fullmatch(folder))
    if _LEFTOVER_NAME.fullmatch(name):
        return "it is hidden, or an editor or a package has left it behind."
    if is_spooled and not home_of(name):
        return "this machine has no such user."
    if not (is_spooled or _DEBIAN_NAME.fullmatch(name) or _WITH_CRONIE & system_family()):
        return "its name has other characters than letters, digits, '_' and '-'."
    try:
        status = os.stat(path)
    except OSError as error:
        return f"it leads nowhere: {error.strerror}."
    if not stat.S_ISREG(status.st_mode):
        return "it is no ordinary file."
    if os.name != "posix":
        return None
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "others can write to it; `chmod go-w` ends that."
    # Whoever owns a file can write any user into its lines. A spool's files have no user column.
    trusted = {0} if folder == SYSTEM_FOLDER else {0, os.stat(folder).st_uid}
    if not is_spooled and status.st_uid not in trusted:
        return "it belongs to another user than root and the folder's owner."
    return None
