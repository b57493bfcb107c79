"""What an operator does to schedules and stored commands.

`declared` lets each of these act on a schedule of an app that no node has stored yet.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from fusee.admin.listings import schedules
from fusee.admin.listings.records import Record
from fusee.admin.operations.enqueue import enqueue
from fusee.admin.operations.ownership import Owner
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.tasks import WITHOUT_CODE, Declarations, TaskSpec
from fusee.model.jobs.raises import Snooze
from fusee.model.nodes.hosts import on_host, placement_of
from fusee.model.schedules.plans import OFF, ON, STOP, command_specs
from fusee.store import catalog
from fusee.store.catalog import RETIRED, STORED
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.introductions import catch_up, introduce
from fusee.store.jobs.change import Change
from fusee.store.schedules import declarations, schedule_rows, stored_commands, switches
from fusee.timing.durations import Duration

WISHES = (ON, OFF, STOP)


def add(
    database: Database,
    name: str,
    options: Mapping[str, Any],
    *,
    replace: bool = False,
    declared: Declarations | None = None,
    owner: Owner | None = None,
) -> bool:
    """Stores a command. False if the very same was there; another one needs `replace`.

    Without an `owner`, only its own options say where it runs.
    """
    off = options.get("enabled") is False
    options = opts.merged(options, {"enabled": None})
    _, schedule = command_specs(name, options)
    if off and schedule is None:
        raise UsageError(f"{name!r} has no schedule, so it cannot be switched off.")
    if declared and declared.task(name):
        raise UsageError(f"The app already declares {name!r}; give the command another name.")

    def store(change: Change) -> bool:
        declarations.lock_app(change)
        before = _origin_of(change.db, change.app, name)
        placed = _placed(change, name, options, owner) if owner else options
        changed = stored_commands.store_command(change, *command_specs(name, placed))
        if changed and before == STORED and not replace:
            raise UsageError(
                f"{name!r} already exists in {database.shown}. Change it with `fusee edit`, or "
                "pass --replace."
            )
        if changed:
            change.note(
                name, "added", f"{'replaced' if before is not None else 'added'} by an operator"
            )
        if off:
            switches.switch(change, name, OFF)
        return changed

    return database.change(store)


def _placed(change: Change, name: str, options: Mapping[str, Any], owner: Owner) -> dict[str, Any]:
    """A command that is replaced stays where it was, unless a flag says otherwise."""
    task, origin = catalog.lookup(change.db, change.app, name) or (None, None)
    before = None
    if task and origin == STORED:
        if owner.stated is None and (other := owner.other_host_of(task)):
            raise UsageError(
                f"{name!r} already exists, and belongs to the host {other}. Give this one another "
                f"name, such as {on_host(name, owner.host)}, or say with --hosts where the "
                "replacement is to run."
            )
        before = placement_of(task.options)
    return opts.merged(options, {"hosts": owner.placement_for(options, before) or None})


def switch(
    database: Database, name: str, wish: str, declared: Declarations | None = None
) -> Record:
    """`wish` is `on`, `off` or `stop`. Gives the schedule as it then stands."""
    return switch_all(database, [name], wish, declared)[0]


def switch_all(
    database: Database, names: Sequence[str], wish: str, declared: Declarations | None = None
) -> list[Record]:
    """All of them or, if one cannot be switched, none."""
    if wish not in WISHES:
        raise UsageError(f"{wish!r} is no switch; give one of {', '.join(WISHES)}.")
    for name in names:
        _introduce(database, name, declared)
        if _unscheduled(database, name, declared):
            raise UsageError(
                f"{name!r} has no schedule to switch. `fusee cancel --task` ends its jobs, and "
                "`fusee pause` holds a queue."
            )

    def apply(change: Change) -> None:
        for name in sorted({*names}):
            switches.switch(change, name, wish)

    database.change(apply)
    return [schedules.get(database, name) for name in names]


def is_loop(database: Database, name: str, declared: Declarations | None = None) -> bool:
    _introduce(database, name, declared)
    plan = schedules.stored_plan(database, name)
    return plan is not None and plan.loops


def trigger(database: Database, name: str, declared: Declarations | None = None) -> Record:
    """The `job` that runs it now, and whether this call has `created` that job.

    If `each_host` makes several, `job` is the first, and `jobs` has them all.
    """
    _introduce(database, name, declared)
    if task := _unscheduled(database, name, declared):
        if task.kind not in WITHOUT_CODE:
            raise UsageError(f"{name!r} is a task with no schedule; run it with `fusee enqueue`.")
        if _has_retired(database, name, declared):
            raise UsageError(switches.retired(name))
        options = {"unique": task.options.get("unique") or "triggered by hand"}
        found = enqueue(database, name, options=options, declared=declared)
        return {"job": found["id"], "created": found["created"]}
    runs = database.change(lambda change: switches.trigger(change, name))
    jobs = [job for job, _ in runs]
    record = {"job": jobs[0], "created": any(created for _, created in runs)}
    return record | {"jobs": jobs} if len(jobs) > 1 else record


def edit(
    database: Database,
    name: str,
    options: Mapping[str, Any],
    next_run: datetime | Duration | None = None,
    declared: Declarations | None = None,
) -> None:
    """None takes an option away. A stored command's variables change one by one, in that way."""
    later = None if next_run is None else Snooze(next_run)
    _introduce(database, name, declared)

    def apply(change: Change) -> None:
        declarations.lock_app(change)
        values = dict(options)
        task = catalog.find(change.db, change.app, name)
        if task and isinstance(values.get("env"), Mapping):
            values["env"] = opts.merged(task.options.get("env", {}), values["env"])
        switches.edit(change, name, values, later.time(change.now) if later else None)

    database.change(apply)


def remove(database: Database, name: str, declared: Declarations | None = None) -> None:
    _introduce(database, name, declared)
    database.change(lambda change: stored_commands.remove(change, name))


def _introduce(database: Database, name: str, declared: Declarations | None) -> None:
    if declared and declared.schedule(name):
        introduce(database, declared, name)
    else:
        catch_up(database, name)


def _origin_of(db: Session, app: str, name: str) -> str | None:
    found = catalog.lookup(db, app, name)
    if found is None:
        return None
    _, origin = found
    return origin


def _has_retired(database: Database, name: str, declared: Declarations | None) -> bool:
    origin = database.read(lambda db: _origin_of(db, database.app, name))
    is_ours = declared and declared.task(name)
    return origin == RETIRED and not is_ours


def _unscheduled(database: Database, name: str, declared: Declarations | None) -> TaskSpec | None:
    """The task of that name, if it has no schedule."""
    if database.read(lambda db: schedule_rows.find(db, database.app, name)):
        return None
    own = declared.task(name) if declared else None
    return own or database.read(lambda db: catalog.find(db, database.app, name))
