"""Which host a stored command belongs to, and where it came from.

Under cron a line runs on the machine whose crontab has it. So on a server's database a command is
placed on the host that stores it, and what another host stores or prunes leaves it alone.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.errors import UsageError
from fusee.model.declarations.tasks import TaskSpec
from fusee.model.nodes import hosts
from fusee.model.nodes.hosts import Placement
from fusee.model.schedules import each_host
from fusee.store.database import Database
from fusee.store.schedules.stored_commands import IMPORTED


class ImportMark(NamedTuple):
    """It is kept among the task's options, as a list."""

    source: str
    name: str  # In the file. It is stored under another if some other host has this one.
    host: str | None  # For which it was imported. Fusee 0.1 recorded none.
    placement: Placement  # What the import gave it, where the file gave it none.
    digest: str  # Of the options that the file gave it.
    digests: dict[str, str] | None  # Of each that the import gave it. Fusee 0.1 recorded none.


def mark_of(task: TaskSpec) -> ImportMark | None:
    stored = task.options.get(IMPORTED)
    if not stored:
        return None
    if len(stored) < len(ImportMark._fields):
        return ImportMark(
            stored[0], task.name, host=None, placement=(), digest=stored[-1], digests=None
        )
    mark = ImportMark(*stored)
    return mark._replace(placement=tuple(mark.placement))


def marked(task: TaskSpec, mark: ImportMark) -> TaskSpec:
    return task._replace(options=task.options | {IMPORTED: list(mark)})


class Owner(NamedTuple):
    """For whom commands are being stored."""

    host: str  # This host, or the one that --hosts names.
    stated: Placement | None  # What --hosts or --any-host says.
    is_one_of_several: bool  # A SQLite file is for one machine, whatever that is called today.

    def placement_for(self, options: Mapping[str, Any], before: Placement | None) -> Placement:
        """What a command gets if it has no `hosts` of its own. `before` is None for a new one."""
        if "hosts" in options:
            return ()
        if self.stated is not None:
            return self.stated
        if before is not None:
            is_own = before == (self.host,)
            return () if is_own and each_host.is_template(options) else before
        is_placed = self.is_one_of_several and not each_host.is_template(options)
        return (self.host,) if is_placed else ()

    def other_host_of(self, task: TaskSpec) -> str | None:
        """The host that a stored command belongs to, if there is one and it is another."""
        mark = mark_of(task)
        is_alone = not self.is_one_of_several and self.stated is None
        if is_alone or (mark and mark.host == self.host):
            return None
        host = hosts.sole_name((mark and mark.placement) or hosts.placement_of(task.options))
        return None if host == self.host else host

    def may_prune(self, mark: ImportMark) -> bool:
        return mark.host == self.host or not (self.is_one_of_several or self.stated)


def owner_of(database: Database, names: object = None, *, any_host: bool = False) -> Owner:
    """From the flags --hosts and --any-host."""
    if names and any_host:
        raise UsageError("Both --hosts and --any-host were given; give one of them.")
    stated = tuple(hosts.parse_hosts(names, "--hosts")) if names else None
    host = hosts.sole_name(stated or ()) or hosts.this_host()
    return Owner(host, () if any_host else stated, database.dialect.is_server)
