"""Deals with a host that has a new name, or has gone for good."""

from typing import Any

from fusee.admin.listings import nodes
from fusee.admin.listings.records import Record
from fusee.admin.operations.ownership import mark_of, marked
from fusee.admin.operations.renaming import move_history
from fusee.errors import UsageError
from fusee.model.declarations.stored import stored_specs
from fusee.model.declarations.tasks import ScheduleSpec, TaskSpec
from fusee.model.nodes import hosts
from fusee.model.nodes.hosts import Placement
from fusee.model.schedules.plans import OFF
from fusee.store import bulk
from fusee.store.catalog import STORED
from fusee.store.database import Database
from fusee.store.hosts import known_hosts, maintenance
from fusee.store.jobs.change import Change
from fusee.store.queries import live_nodes, problem_queries, queue_queries
from fusee.store.schedules import (
    declarations,
    host_copies,
    renaming,
    stored_commands,
    switches,
)
from fusee.store.schedules.stored_commands import Entry, stored_options


def rename(database: Database, old: str, new: str) -> Record:
    """Gives `new` the work of `old`, and names the stored commands that were `moved`.

    `new` also answers to the old name from now on. That covers what cannot be rewritten: files,
    code and the jobs that they will go on to enqueue.
    """
    old, new = hosts.check_host(old, "The old name"), hosts.check_host(new, "The new name")
    if old == new:
        raise UsageError(f"Both names are {old!r}; give the host's old name and then its new one.")

    def apply(change: Change) -> tuple[list[str], dict[str, str]]:
        db, app = change.db, change.app
        entries = _begin(change, database, old)
        stored = [entry for entry in entries.values() if entry.origin == STORED]
        moved = [specs for entry in stored if (specs := _moved(entry, old, new))]
        maintenance.hand_over(change, old, new)
        known_hosts.rename(db, app, change.now, old, new)
        copies = renaming.move_copies(change, old, new)
        stored_commands.store_all(change, moved)
        change.note("", "renamed", f"the host {old} was renamed to {new}")
        return [task.name for task, _ in moved], copies

    commands, copies = database.change(apply)
    move_history(database, copies)
    return {"host": new, "moved": commands}


def _moved(entry: Entry, old: str, new: str) -> tuple[TaskSpec, ScheduleSpec | None] | None:
    def renamed(placement: Placement) -> Placement:
        return tuple(sorted({new if name == old else name for name in placement}))

    options: dict[str, Any] = stored_options(entry.task, entry.row)
    placement, mark = hosts.placement_of(options), mark_of(entry.task)
    if old not in placement and not (mark and mark.host == old):
        return None
    if placement:
        options["hosts"] = renamed(placement)
    group, old_ending = options.get("group", ""), hosts.on_host("", old)
    if mark and group.endswith(old_ending):
        options["group"] = hosts.on_host(group.removesuffix(old_ending), new)
    task, schedule = stored_specs(entry.task.name, options)
    if mark:
        host = new if mark.host == old else mark.host
        task = marked(task, mark._replace(host=host, placement=renamed(mark.placement)))
    return task, schedule


def retire(database: Database, name: str, *, remove: bool = False) -> Record:
    """Forgets a host, and stops all that only it could run.

    Its schedules are `switched_off`, and its waiting jobs `cancelled`. With `remove`, its stored
    commands are `removed`. The history stays.
    """
    name = hosts.check_host(name, "The host")

    def apply(change: Change) -> tuple[Record, list[Placement]]:
        db, app = change.db, change.app
        entries = _begin(change, database, name)
        own: list[Placement] = [(one,) for one in (name, *known_hosts.former_names(db, app)[name])]
        maintenance.hand_over(change, name, None)
        known_hosts.forget(db, app, name)
        host_copies.update(change)
        removed = [
            entry.task.name
            for entry in entries.values()
            if remove and entry.origin == STORED and hosts.placement_of(entry.task.options) in own
        ]
        for command in removed:
            stored_commands.remove(change, command)
        active = problem_queries.schedules_by_placement(db, app, only_active=True)
        switched_off = sorted(schedule for one in own for schedule in active.get(one, ()))
        for schedule in switched_off:
            switches.switch(change, schedule, OFF, by=f"the retirement of {name}")
        change.note("", "retired", f"the host {name} was retired")
        return {"host": name, "switched_off": switched_off, "removed": removed}, own

    record, own = database.change(apply)
    jobs = database.read(lambda db: queue_queries.placed_on(db, database.app, own))
    return record | {"cancelled": bulk.cancel_these(database, jobs)}


def _begin(change: Change, database: Database, name: str) -> dict[str, Entry]:
    """Checks that the host is one that has gone, and returns the app's tasks."""
    db, app = change.db, change.app
    declarations.lock_app(change)
    change.version = True
    live = nodes.read_live(db, database)
    for node in live.nodes:
        names = {node.settings.host, *node.settings.labels}
        if name in names and not live_nodes.has_lost_lease(db, node, live.now):
            raise UsageError(
                f"{node} is alive, and answers to {name}. Stop it first, or restart it under its "
                "new name."
            )
    entries = stored_commands.entries(db, app)
    is_awaited = (
        any(name in hosts.placement_of(entry.task.options) for entry in entries.values())
        or (name,) in problem_queries.schedules_by_placement(db, app)
        or queue_queries.placed_on(db, app, [(name,)])
    )
    if not is_awaited:  # Work may be placed on a host that has never had a node.
        known_hosts.named(db, app, name)
    return entries
