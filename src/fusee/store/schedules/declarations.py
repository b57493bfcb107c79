"""Brings the stored tasks and schedules in line with what nodes declare.

A declaration never undoes what a person has done: a switch, a halt, or an edit of an option that
the declaration leaves alone.
"""

from collections.abc import Sequence

import msgspec

from fusee.model import options as opts
from fusee.model.declarations.tasks import (
    WITHOUT_CODE,
    Declarations,
    ScheduleSpec,
    TaskSpec,
)
from fusee.model.jobs.lanes import decode_placement
from fusee.model.nodes.hosts import Host, Placement
from fusee.model.schedules.plans import ON, Plan, plan_of, surviving_edits, switch_of
from fusee.store import catalog, fleet, resources
from fusee.store.catalog import DECLARED, RETIRED, STORED, canonical, decode_task
from fusee.store.fleet import Names
from fusee.store.hosts import known_hosts
from fusee.store.jobs import control, reviews
from fusee.store.jobs.change import Change
from fusee.store.schedules import firing, schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.moments import SECOND

_NEW = ["name", "zone", "switch", "next_run", "booted", "declared", "hosts", "placement"]


def lock_app(change: Change) -> int:
    """Those who change what is declared take turns. Returns the app's version."""
    change.db.insert("fusee_app", ["app"], [(change.app,)], ignore=True)
    sql = "SELECT version FROM fusee_app WHERE app = ? FOR UPDATE"
    return int(change.db.value(sql, change.app))


def declare(change: Change, declared: Declarations, owner: int) -> int:
    """Stores all of a node's declarations, and returns the number of this release of its code."""
    release = lock_app(change) + 1
    change.version = True
    timed = {schedule.name for schedule in declared.schedules}
    others = [task for task in declared.tasks if task.name not in timed]
    commands = {task.name for task in others if task.kind in WITHOUT_CODE}
    functions = {task.name for task in others if task.kind not in WITHOUT_CODE}
    names = Names(timed, commands, functions, frozenset(one.name for one in declared.resources))
    row = (owner, change.app, release, canonical(names))
    change.db.upsert("fusee_declared", ["owner", "app", "precedence", "names"], [row])
    reassert(change, declared, release)
    return release


def reassert(change: Change, declared: Declarations, release: int) -> None:
    """Stores a node's declarations, but for those that a later release on a live node overrides.

    Each node does this again when another has left, so that a withdrawn release leaves no trace.
    """
    db, app = change.db, change.app
    lock_app(change)
    later = fleet.declared(db, app, after=release)
    own_resources = [one for one in declared.resources if one.name not in later.resources]
    change.version |= resources.declare(db, app, own_resources)
    overridden = later.all()
    tasks = [task for task in declared.tasks if task.name not in overridden]
    save(change, tasks, [one for one in declared.schedules if one.name not in overridden], DECLARED)
    if db.value("SELECT max(precedence) FROM fusee_declared WHERE app = ?", app) == release:
        sql = "UPDATE fusee_app SET notify = ? WHERE app = ? AND COALESCE(notify, '') <> ?"
        notify = canonical(declared.notify)
        change.version |= bool(db.execute(sql, notify, app, notify))
    _retire(change)


def introduce(change: Change, declared: Declarations, name: str) -> None:
    """Stores one schedule, unless a node has been quicker."""
    lock_app(change)
    if schedule_rows.find(change.db, change.app, name) is None:
        tasks = [task for task in declared.tasks if task.name == name]
        save(change, tasks, [one for one in declared.schedules if one.name == name], DECLARED)


def save(
    change: Change, tasks: Sequence[TaskSpec], schedules: Sequence[ScheduleSpec], origin: str
) -> bool:
    """Whether anything changed. The caller has locked the app."""
    before = catalog.stored_texts(change.db, change.app, [task.name for task in tasks])
    timed = _save_schedules(change, schedules, origin)
    changed = timed | catalog.save(change.db, change.app, tasks, origin)
    change.version |= bool(changed)
    # A review reads every unfinished job of its tasks, so it is kept for those that need one.
    ruled_anew = {
        task.name
        for task in tasks
        if task.name in changed
        and task.name in before
        and (task.name in timed or task.start_facts != decode_task(before[task.name]).start_facts)
    }
    reviews.rules_changed(change, ruled_anew)
    return bool(changed)


def _save_schedules(change: Change, specs: Sequence[ScheduleSpec], origin: str) -> set[str]:
    """The names of those that are new or have changed."""
    db = change.db
    texts = {spec.name: canonical(spec.options) for spec in specs}
    sql = "SELECT name, id, declared, origin, retired FROM fusee_schedule"
    found = db.query(f"{sql} WHERE app = ? AND name IN ?", change.app, list(texts))
    stale = [id for name, id, *stored in found if stored != [texts[name], origin, 0]]
    rows = schedule_rows.locked(db, stale)
    for row in rows:
        _redeclare(change, row, texts[row.name], origin)
    schedule_rows.save(db, rows)
    have = {name for name, *_ in found}
    new = [spec for spec in specs if spec.name not in have]
    if new:
        _insert(change, new, texts, origin)
    return {row.name for row in rows} | {spec.name for spec in new}


def _insert(change: Change, specs: list[ScheduleSpec], texts: dict[str, str], origin: str) -> None:
    from fusee.timing.zones import system_zone

    zone, now, rows = system_zone(), change.now, []
    for name, options in specs:
        switch = switch_of(options, None)
        cursor = plan_of(texts[name], None, zone).next_after(name, now) if switch == ON else None
        booted = first_boot(options, origin, now)
        placed = schedule_rows.placement_columns(options)
        rows.append((name, zone, switch, cursor, booted, texts[name], *placed))
    shared = {"app": change.app, "origin": origin, "created": now, "changed": now, "aimed": now}
    change.db.insert("fusee_schedule", _NEW, rows, shared=shared)


def first_boot(options: dict[str, object], origin: str, now: int) -> int | None:
    """As in cron, a line that an operator adds waits for the next boot."""
    if not options.get("reboot"):
        return None
    return 0 if origin == DECLARED else now


def _redeclare(change: Change, row: ScheduleRow, declared: str, origin: str) -> None:
    before, was_active, is_taken_over = row.plan, row.active, row.origin != origin
    row.retired, row.origin, row.template = 0, origin, None
    if is_taken_over and origin == DECLARED:
        what = "data schedule" if row.is_data else "stored command"
        detail = f"a node's declaration replaced the {what}; it retires when no node has it"
        row.task = row.args = row.call_options = row.recent_jobs = None
        change.note(row.name, "declared", detail)
    if declared != row.declared or (is_taken_over and origin == STORED):
        _replace_declaration(change, row, declared, is_taken_over)
    if was_active != row.active:
        row.aim(change.now, after=row.changed)  # the time that it was retired for is downtime
    replan(change, row, before)


def _replace_declaration(
    change: Change, row: ScheduleRow, declared: str, is_taken_over: bool
) -> None:
    old, new = msgspec.json.decode(row.declared), msgspec.json.decode(declared)
    edits = msgspec.json.decode(row.edits or "{}")
    # A stored command has no edits, since an operator changes the command itself.
    kept = surviving_edits(edits, old, new) if row.origin == DECLARED else {}
    if row.origin == STORED and not is_taken_over:
        if switch_of(new, row.wish) != row.switch:  # a new text for it is no switch
            row.wish = row.switch
    else:
        if row.wish == ON and switch_of(old, None) == ON and switch_of(new, None) != ON:
            row.wish = None  # whoever wrote `enabled = false` has spoken last
        row.backoff = 0  # the deploy may be the cure
        replaced = ", ".join(name for name in opts.merged(edits) if name not in kept)
        ending = f", and replaced the edit of {replaced}" if replaced else ""
        change.note(row.name, "declared", f"its declaration changed{ending}")
    row.declared, row.edits, row.changed = declared, canonical(kept) if kept else None, change.now
    options = row.plan.options
    if not (options.get("reboot") and row.booted):
        row.booted = first_boot(options, row.origin, change.now)
    row.update_switch()


def replan(change: Change, row: ScheduleRow, before: Plan) -> None:
    """Moves the cursor if the times have changed, and the runs if their lane or a window has."""
    plan, now = row.plan, change.now
    row.update_placement()
    if (plan.lane, plan.priority) != (before.lane, before.priority):
        firing.requeue(change, row)
    if plan.stop_time(now) != before.stop_time(now):
        control.move_stop_time(change, firing.unfinished(change, row), plan.stop_time(now))
    if before.loops and plan != before:  # its pausing jobs carry the old options
        pausing = firing.unfinished(change, row, waiting_only=True)
        control.withdraw(change, pausing, "its loop was changed")
        row.aim(now, after=now + int(plan.options.get("idle", 0) * SECOND) if pausing else now)
    elif _times_of(plan, row.name) != _times_of(before, row.name):
        row.aim(now)
        control.reconsider_windows(change, firing.unfinished(change, row, waiting_only=True))


def _times_of(plan: Plan, name: str) -> tuple[object, ...]:
    return plan.loops, plan.is_template, plan.rule_for(name)


def _retire(change: Change) -> None:
    """Puts to rest the declared schedules and commands that no live node declares any more.

    Their jobs stay, since the node that has them may only be restarting.
    """
    db, app = change.db, change.app
    alive = fleet.declared(db, app)
    sql = "SELECT id, name FROM fusee_schedule WHERE app = ? AND origin = ? AND retired = 0"
    gone = [row for row, name in db.query(sql, app, DECLARED) if name not in alive.schedules]
    rows = _without_those_of_absent_hosts(change, schedule_rows.locked(db, gone))
    for row in rows:
        put_to_rest(change, row, "no live node declares it")
    schedule_rows.save(db, rows, ["retired", "next_run", "changed"])
    change.version |= bool(rows)
    sql = "DELETE FROM fusee_schedule WHERE app = ? AND retired = 1 AND name IN ?"
    db.execute(sql, app, list(alive.commands))  # these have lost only their time
    for task, origin in catalog.unscheduled(db, app):
        if origin == DECLARED and task.name not in alive.commands:
            sql = "UPDATE fusee_task SET origin = ? WHERE app = ? AND name = ?"
            db.execute(sql, RETIRED, app, task.name)


def put_to_rest(change: Change, row: ScheduleRow, cause: str) -> None:
    """`changed` keeps the cursor's place, in case it comes back."""
    row.changed = min(change.now, (row.next_run or change.now + 1) - 1)
    row.retired, row.next_run = 1, None
    change.note(row.name, "retired", f"retired: {cause}")
    if row.plan.loops:  # its jobs stand for no work of their own
        pausing = firing.unfinished(change, row, waiting_only=True)
        control.withdraw(change, pausing, "its loop has retired")


def _without_those_of_absent_hosts(change: Change, rows: list[ScheduleRow]) -> list[ScheduleRow]:
    """A host's own file may declare a schedule. While that host is away, its work is missed."""
    if not any(row.hosts for row in rows):
        return rows
    present = [node.host for node in fleet.reaches(change.db, change.app).values()]
    known = [one.host for one in known_hosts.listed(change.db, change.app).values()]

    def is_awaited(placement: Placement) -> bool:
        is_present = any(host.matches(placement) for host in present)
        return not is_present and any(host.matches(placement) for host in known)

    return [row for row in rows if not (row.hosts and is_awaited(decode_placement(row.hosts)))]


def boot_schedules(change: Change, host: Host) -> list[ScheduleRow]:
    """Those that a boot of this host sets off."""
    own = schedule_rows.placements_of(change.db, change.app, host)
    where = "WHERE app = ? AND placement IN ? AND booted IS NOT NULL FOR UPDATE"
    return schedule_rows.select(change.db, where, change.app, own)


def fire_at_boot(change: Change, rows: list[ScheduleRow], boot: int) -> None:
    """Once for each boot, and not for a restart of the daemon."""
    due = [row for row in rows if row.active and (row.booted or 0) < boot]
    for row in due:
        row.booted = row.next_run = change.now
    schedule_rows.save(change.db, due, ["booted", "next_run"])
