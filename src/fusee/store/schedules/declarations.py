"""Brings the stored tasks and schedules in line with what nodes declare."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from fusee.model import states
from fusee.model.schedules import OFF, ON, Plan, gate_of, plan_of
from fusee.model.tasks import COMMAND, Declarations, ScheduleSpec
from fusee.store import catalog
from fusee.store.catalog import DECLARED, RETIRED, STORED, canonical
from fusee.store.change import Change
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import control, gates
from fusee.store.schedules import firing, schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.moments import SECOND

_NEW = ["name", "zone", "wish", "next_run", "booted", "declared"]


class Names(NamedTuple):
    schedules: set[str]
    commands: set[str]  # those with no schedule, as are the functions
    functions: set[str]


def of_nodes(db: Session, app: str) -> Names:
    """What the nodes declare between them."""
    texts = db.column("SELECT names FROM fusee_declared WHERE app = ?", app)
    each = [msgspec.json.decode(text, type=Names) for text in texts]
    return Names(*({name for one in each for name in one[kind]} for kind in range(3)))


def lock_app(change: Change) -> None:
    """Those who change what is declared take turns."""
    change.db.insert("fusee_app", ["app"], [(change.app,)], ignore=True)
    change.db.query("SELECT 1 FROM fusee_app WHERE app = ? FOR UPDATE", change.app)


def declare(change: Change, declared: Declarations, owner: int | None = None) -> None:
    """With `owner`, these are all that node's declarations, and what none declares retires."""
    db, app = change.db, change.app
    lock_app(change)
    save_schedules(change, declared.schedules, DECLARED)
    if catalog.save(db, app, declared.tasks, DECLARED):
        change.version = True
        gates.touch_all(change)
    if owner is not None:
        db.execute("UPDATE fusee_app SET notify = ? WHERE app = ?", canonical(declared.notify), app)
        timed = {schedule.name for schedule in declared.schedules}
        others = [task for task in declared.tasks if task.name not in timed]
        manual = [task.name for task in others if task.kind == COMMAND]
        python = [task.name for task in others if task.kind != COMMAND]
        names = canonical(Names(timed, set(manual), set(python)))
        db.upsert("fusee_declared", ["owner", "app", "names"], [(owner, app, names)])
        retire(change)


def introduce(database: Database, declared: Declarations, names: Sequence[str]) -> None:
    """Stores those of these schedules that no node has yet. What one has stored is left alone."""

    def missing(db: Session) -> set[str]:
        sql = "SELECT name FROM fusee_schedule WHERE app = ? AND name IN ?"
        return set(names) - set(db.column(sql, database.app, list(names)))

    def store(change: Change) -> None:
        lock_app(change)
        new = missing(change.db)
        tasks = [task for task in declared.tasks if task.name in new]
        declare(change, Declarations(tasks, [s for s in declared.schedules if s.name in new], []))

    if database.read(missing):
        database.change(store)


def save_schedules(change: Change, specs: Sequence[ScheduleSpec], origin: str) -> bool:
    """Whether anything changed. Their tasks are saved afterwards."""
    db, now = change.db, change.now
    texts = {spec.name: canonical(spec.options) for spec in specs}
    sql = "SELECT name, id, declared, origin, retired FROM fusee_schedule"
    found = db.query(f"{sql} WHERE app = ? AND name IN ?", change.app, list(texts))
    have = {name for name, *_ in found}
    stale = [id for name, id, *stored in found if stored != [texts[name], origin, 0]]
    rows = schedule_rows.locked(db, stale)
    before = {row.name: row.gate for row in rows}
    for row in rows:
        _redeclare(change, row, texts[row.name], origin)
    schedule_rows.save(db, rows)
    moved = {row.name: row.gate for row in rows if row.gate != before[row.name]}
    fresh = []
    if new := [spec for spec in specs if spec.name not in have]:
        from fusee.timing.zones import system_zone

        zone = system_zone()
        sql = "SELECT name FROM fusee_task WHERE app = ? AND name IN ?"
        older = set(db.column(sql, change.app, [spec.name for spec in new]))  # and may have jobs
        moved |= {name: gate_of(name, options) for name, options in new if name in older}
    gates.move_runs(change, moved)
    for name, options in new:
        wish = ON if options.get("enabled", True) else OFF
        cursor = plan_of(texts[name], None, zone).next_after(name, now) if wish == ON else None
        fresh.append((name, zone, wish, cursor, _booted(options, origin, now), texts[name]))
    shared = {"app": change.app, "origin": origin, "created": now, "changed": now}
    db.insert("fusee_schedule", _NEW, fresh, shared=shared)
    change.version |= bool(rows or fresh)
    return bool(rows or fresh)


def _booted(options: dict[str, object], origin: str, now: int) -> int | None:
    """As in cron, a line that an operator adds waits for the next boot."""
    return (now if origin == STORED else 0) if options.get("reboot") else None


def _redeclare(change: Change, row: ScheduleRow, declared: str, origin: str) -> None:
    before, was_active, taken_over = row.plan, row.active, row.origin != origin
    row.retired, row.origin = 0, origin
    if taken_over and origin == DECLARED:
        detail = "a node's declaration replaced the stored command; it retires when no node has it"
        change.note(row.name, "declared", detail)
    if declared != row.declared or (taken_over and origin == STORED):
        options = msgspec.json.decode(declared)
        row.declared, row.edits, row.changed = declared, None, change.now
        row.booted = (options.get("reboot") and row.booted) or _booted(options, origin, change.now)
        if origin == DECLARED or taken_over:  # the operator's switch stood for the old declaration
            row.wish = ON if options.get("enabled", True) else OFF
            row.halted = row.backoff = 0
            change.note(row.name, "declared", "its declaration changed, and replaced any edits")
    if was_active != row.active:
        row.aim(row.changed)  # the time that it was retired for counts as downtime
    replan(change, row, before)


def replan(change: Change, row: ScheduleRow, before: Plan) -> None:
    """Moves the cursor if the times have changed, and the runs if the queue has."""
    plan = row.plan
    if any(plan.options.get(name) != before.options.get(name) for name in ("queue", "priority")):
        firing.requeue(change, row)
    if before.loops and plan != before:  # its pausing jobs carry the old options
        pausing = firing.unfinished(change, row, waiting_only=True)
        control.cancel(change, pausing, "its loop was changed")
        row.aim(change.now + int(plan.options.get("idle", 0) * SECOND) * bool(pausing))
    elif (plan.loops, plan.rule_for(row.name)) != (before.loops, before.rule_for(row.name)):
        row.aim(change.now)


def retire(change: Change) -> None:
    """Puts to rest the declared schedules and commands that no live node declares any more."""
    db, app = change.db, change.app
    lock_app(change)
    alive, manual, _ = of_nodes(db, app)
    sql = "SELECT id, name FROM fusee_schedule WHERE app = ? AND origin = ? AND retired = 0"
    gone = {row: name for row, name in db.query(sql, app, DECLARED) if name not in alive}
    if gone:
        rows = schedule_rows.locked(db, list(gone))
        for row in rows:  # `changed` keeps the cursor's place, in case it is declared again
            row.changed = min(change.now, (row.next_run or change.now + 1) - 1)
            row.retired, row.next_run = 1, None
        schedule_rows.save(db, rows, ["retired", "next_run", "changed"])
        sql = f"SELECT id FROM fusee_job WHERE schedule IN ? AND state <> {states.RUNNING}"
        control.cancel(change, db.column(sql, list(gone)), "its schedule has retired")
    for name in gone.values():
        change.note(name, "retired", "retired: no live node declares it")
    sql = "DELETE FROM fusee_schedule WHERE app = ? AND retired = 1 AND name IN ?"
    db.execute(sql, app, list(manual))  # these have lost only their time
    for task, origin in catalog.unscheduled(db, app):
        if origin == DECLARED and task.name not in manual:
            sql = "UPDATE fusee_task SET origin = ? WHERE app = ? AND name = ?"
            db.execute(sql, RETIRED, app, task.name)


def boot_schedules(change: Change) -> list[ScheduleRow]:
    where = "WHERE app = ? AND booted IS NOT NULL FOR UPDATE"
    return schedule_rows.select(change.db, where, change.app)


def fire_at_boot(change: Change, rows: list[ScheduleRow], boot: int) -> None:
    """Once for each boot, and not for a restart of the daemon."""
    due = [row for row in rows if row.active and (row.booted or 0) < boot]
    for row in due:
        row.booted = row.next_run = change.now
    schedule_rows.save(change.db, due, ["booted", "next_run"])
