"""How each resource stands: its numbers, who holds it and who waits for it."""

import contextlib
from collections import Counter, defaultdict
from typing import NamedTuple

from fusee.errors import UsageError
from fusee.model.jobs.gates import room_under
from fusee.model.jobs.resources import Resource
from fusee.store import resource_lines, resources
from fusee.store.catalog import Catalog, decode_task
from fusee.store.db.dialects.base import Session
from fusee.store.queries import problem_queries
from fusee.store.queries.problem_queries import RateUse
from fusee.store.resource_lines import User
from fusee.store.resources import ResourceRow
from fusee.store.schedules import schedule_rows

NAMED = 20  # of the jobs that wait for one resource


class Standing(NamedTuple):
    resource: Resource  # with the numbers in force
    row: ResourceRow
    is_group: bool
    tasks: list[str]  # those that declare that they use it, and schedules
    holders: list[User]
    waiting: int
    first_waiters: list[User]
    rate_use: RateUse | None

    @property
    def room(self) -> int:
        starts = self.rate_use.starts if self.rate_use else 0
        return room_under(self.resource.limit, self.resource.rate, len(self.holders), starts)


def standings(db: Session, app: str) -> dict[str, Standing]:
    """Those that are stored, and those that a task, a schedule or an unfinished job names."""
    catalog, rows, now = Catalog(app), resources.read(db, app), db.now()
    used_by, groups = _declared_uses(db, app)
    holders = resource_lines.holders(db, catalog)
    waiting: Counter[str] = Counter()
    fronts: list[int] = []
    for line, first in resource_lines.first_waiters(db, app):
        length = resource_lines.length_of(db, app, line)
        waiting.update(dict.fromkeys(resource_lines.users(db, catalog, [first]), length))
        fronts += [one.job for one in resource_lines.front_of(db, app, line, NAMED)]
    waiters = resource_lines.users(db, catalog, fronts)
    found = {}
    for name in sorted({*rows, *used_by, *holders, *waiting}):
        row = rows.get(name, ResourceRow(name, {}, {}))
        resource = row.over({"limit": 1} if name in groups else None)
        gate = resources.gate_id(app, name)
        found[name] = Standing(
            resource,
            row,
            name in groups,
            sorted(used_by.get(name, ())),
            holders.get(name, []),
            waiting[name],
            sorted(waiters.get(name, []), key=lambda job: job.rank)[:NAMED],
            problem_queries.rate_use(db, gate, now) if resource.rate else None,
        )
    return found


def _declared_uses(db: Session, app: str) -> tuple[dict[str, set[str]], set[str]]:
    """By resource, who uses it; and which of them are schedules' groups."""
    used_by, groups = defaultdict(set), set()
    # The patterns only save decoding the options of thousands of tasks and schedules.
    uses, group = '%"uses"%', '%"group"%'
    for spec in db.column("SELECT spec FROM fusee_task WHERE app = ? AND spec LIKE ?", app, uses):
        task = decode_task(spec)
        for name in () if task.gate else task.options.get("uses", ()):
            used_by[name].add(task.own_name)
    mentions = "declared LIKE ? OR edits LIKE ? OR declared LIKE ? OR edits LIKE ?"
    where = f"WHERE app = ? AND retired = 0 AND ({mentions})"
    for row in schedule_rows.select(db, where, app, uses, uses, group, group):
        with contextlib.suppress(UsageError):  # firing it reports that
            options = row.plan.options
            for name in options.get("uses", ()):
                used_by[name].add(row.task_name)
            if "group" in options:
                used_by[options["group"]].add(row.task_name)
                groups.add(options["group"])
    return used_by, groups
