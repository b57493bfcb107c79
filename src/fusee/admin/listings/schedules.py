"""Schedules as records. `declared` adds those of an app that no node has stored yet."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fusee.admin.listings import nodes
from fusee.admin.listings.records import Record, decoded, iso, progress
from fusee.model import options as opts
from fusee.model import states
from fusee.model.calls.masks import mask_of
from fusee.model.commands.repeating import ITEMS, put_together
from fusee.model.declarations.targets import without_secrets
from fusee.model.declarations.tasks import (
    COMMAND,
    WITHOUT_CODE,
    Declarations,
    ScheduleSpec,
    TaskSpec,
)
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.nodes import hosts
from fusee.model.nodes.coverage import Coverage, Obstacle
from fusee.model.schedules.plans import JOB_OPTIONS, NO_RETRY, OFF, ON, Plan, plan_of
from fusee.model.text.cleaning import first_line
from fusee.store import catalog
from fusee.store.catalog import DECLARED, STORED, Catalog, canonical
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.introductions import catch_up
from fusee.store.queries import job_queries, live_nodes, queue_queries, schedule_queries
from fusee.store.queries.job_queries import JobRow
from fusee.store.queries.schedule_queries import ScheduleView
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing import moments
from fusee.timing.durations import format_duration
from fusee.timing.recurrence.descriptions import describe_hours
from fusee.timing.zones import system_zone

MANUAL = "only when triggered or enqueued"

_BLANK: Record = {
    **dict.fromkeys(("name", "status", "description", "rule", "timezone", "queue", "origin")),
    "task": None,
    **dict.fromkeys(("next_run", "last_run", "last_end", "last_success", "last_job", "job")),
    **dict.fromkeys(("changed", "heartbeat", "note", "progress", "reason", "hosts")),
    "failures": 0,
}


def listed(
    database: Database,
    declared: Declarations | None = None,
    limit: int = 1 << 62,
    offset: int = 0,
    *,
    most_data: int = 1 << 62,
) -> list[Record]:
    """Of the data schedules, it gives only the first `most_data`."""
    catch_up(database)
    views = database.read(
        lambda db: schedule_queries.listed(db, database.app, limit, offset, most_data)
    )
    found = records(database, views)
    have = {view.row.name for view in views}
    found += [unstored(s) for s in (declared.schedules if declared else ()) if s.name not in have]
    return sorted(found, key=lambda record: record["name"])


def get(database: Database, name: str) -> Record:
    """With its `command` and its `options`, less any secrets, and a data schedule's `args`."""
    catch_up(database, name)
    view = database.read(lambda db: schedule_queries.named(db, database.app, name))
    task = database.read(lambda db: catalog.find(db, database.app, view.row.task_name))
    if view.row.is_data:
        return records(database, [view])[0] | _call_of(view.row, task)
    # The task has these as they were declared, and an operator may have taken some away.
    options = dict.fromkeys(JOB_OPTIONS) | {"retry": NO_RETRY} | view.row.plan.options
    if task and task.kind == COMMAND and view.row.plan.loops:
        options = {"idle": None, "retry": None} | put_together(
            opts.only(task.options, ("poll", ITEMS)), options
        )
    return records(database, [view])[0] | _settings(task, options)


def _call_of(row: ScheduleRow, task: TaskSpec | None) -> Record:
    args = mask_of(task, row.call_options).hide(row.args or "{}")
    options = decoded(row.call_options) | row.plan.options | {"secret": None}
    return _settings(None, options) | {"args": decoded(args)}


def _settings(task: TaskSpec | None, options: Mapping[str, Any]) -> Record:
    shown = opts.only(task.options if task else {}, opts.JOB | opts.COMMAND)
    shown = opts.merged(shown, without_secrets(options))
    if "env" in shown:
        shown["env"] = sorted(shown["env"])  # only the names
    return {"command": shown.pop("command", None), "options": shown}


def stored_plan(database: Database, name: str) -> Plan | None:
    catch_up(database, name)
    row = database.read(lambda db: schedule_rows.find(db, database.app, name))
    return row.plan if row else None


def declared_plan(spec: ScheduleSpec) -> Plan:
    return plan_of(canonical(spec.options), None, spec.options.get("timezone") or system_zone())


def zone_of(database: Database, name: str, edits: Mapping[str, Any]) -> str | None:
    """The zone in which a typed time for this schedule is meant, once these edits are made."""
    plan = stored_plan(database, name)
    return edits.get("timezone") or (plan.options.get("timezone") if plan else None)


def placement(database: Database, name: str) -> hosts.Placement:
    """The `hosts` of a schedule, or of a command that has none."""
    if plan := stored_plan(database, name):
        return plan.lane.hosts
    task = database.read(lambda db: catalog.find(db, database.app, name))
    return hosts.placement_of(task.options if task else {})


def exists(database: Database, name: str) -> bool:
    return stored_plan(database, name) is not None


def events(database: Database, name: str | None = None, limit: int = 20) -> list[Record]:
    """What happened to one schedule or to the whole app, latest first. Repeats are folded."""
    found = database.read(lambda db: schedule_queries.events(db, database.app, name, limit))
    return [
        {
            "schedule": event.subject or None,
            "kind": event.kind,
            "first": iso(event.first_at),
            "last": iso(event.last_at),
            "times": event.times,
            "job": event.job,
            "detail": event.detail,
        }
        for event in found
    ]


def in_words(name: str, plan: Plan) -> str:
    return _times_in_words(name, plan) + (", on each host" if plan.is_template else "")


def _times_in_words(name: str, plan: Plan) -> str:
    rule = plan.rule_for(name)
    if rule is None:
        return "at boot"
    if not plan.loops:
        return rule.describe()
    hours = f"{describe_hours(rule.hours, 0)} ({rule.zone.key})" if rule.hours.narrows else ""
    return f"in a loop, resting {format_duration(plan.options['idle'])} when idle{hours}"


def unstored(spec: ScheduleSpec) -> Record:
    plan = declared_plan(spec)
    enabled = opts.get(spec.options, "enabled")
    return _planned(spec.name, plan, DECLARED) | {
        "status": (ON if enabled else OFF).upper(),
        "next_run": iso(plan.next_after(spec.name, moments.now())) if enabled else None,
        "reason": "declared, but no node has loaded it yet",
    }


def manual(database: Database, declared: Declarations) -> list[Record]:
    """The commands that have no schedule, in the same shape."""
    timed = {spec.name for spec in declared.schedules}
    own = [task for task in declared.tasks if task.kind in WITHOUT_CODE and task.name not in timed]

    def read(db: Session) -> list[Record]:
        have = set(schedule_rows.names(db, database.app)) if own else set()
        found = {task.name: (task, DECLARED) for task in own if task.name not in have}
        found |= {one[0].name: one for one in catalog.unscheduled(db, database.app)}
        names = sorted(found.keys() - timed)
        runs = job_queries.last_runs(db, database.app, names)
        records = [_manual(db, database.app, *found[name], runs.get(name)) for name in names]
        coverage = nodes.read_live(db, database).coverage
        for record in records:
            record["reason"] = record["reason"] or _what_holds(_lane_of(record), coverage)
        return records

    return database.read(read)


def _manual(db: Session, app: str, task: TaskSpec, origin: str, job: JobRow | None) -> Record:
    record = _BLANK | {"name": task.name, "status": "ON", "rule": MANUAL, "origin": origin}
    record |= {"task": task.name, "queue": opts.default("queue")}
    record |= opts.only(task.options, ("queue", "hosts", "description"))
    if job:
        record |= {"last_run": iso(job.started), "last_end": iso(job.finished), "last_job": job.id}
        if job.state == states.RUNNING and job.owner not in live_nodes.able_to_run(db, app):
            record |= {"status": "LOST", "reason": live_nodes.cut_off(job.id)}
        elif states.is_at_work(job.state, job.wait_reason):
            record |= {"status": "RUNNING", "job": job.id}
        elif job.error and job.state in (states.FAILED, states.SCHEDULED):
            record |= {"status": "ERROR", "reason": f"job {job.id} failed: {first_line(job.error)}"}
        for last in job_queries.attempts(db, job)[-1:]:
            done = progress(last.done, last.total)
            record |= {"heartbeat": iso(last.beat), "note": last.note, "progress": done}
    return record | _settings(task, {})


def _planned(name: str, plan: Plan, origin: str) -> Record:
    return _BLANK | {
        "name": name,
        "task": name,
        "description": plan.options.get("description"),
        "rule": in_words(name, plan),
        "timezone": plan.options.get("timezone"),
        "queue": opts.get(plan.options, "queue"),
        "hosts": plan.options.get("hosts"),
        "origin": origin,
    }


def records(database: Database, views: list[ScheduleView]) -> list[Record]:
    coverage = database.read(lambda db: nodes.read_live(db, database)).coverage
    distrusted = any(view.row.origin == STORED for view in views) and nodes.why_untrusted(database)
    found = [_record(view) for view in views]
    tasks = Catalog(database.app)
    for view, record in zip(views, found, strict=True):
        if view.row.is_data:
            task = database.read(partial(tasks.task, name=view.row.task_name))
            options = opts.merged(task.options if task else {}, view.row.plan.options)
            record |= {"queue": opts.get(options, "queue"), "hosts": options.get("hosts")}
        if not view.row.active or view.running or view.lost:
            continue
        # It is the cause of any skips, and so the better reason.
        if reason := _what_holds(_lane_of(record), coverage):
            record["reason"] = reason
        elif distrusted and view.row.origin == STORED:
            record["reason"] = "no live node trusts stored commands"
    return found


def what_holds_job(database: Database, job: int) -> str | None:
    """A pause, maintenance or a missing host, in the words of a schedule's `reason`."""

    def read(db: Session) -> str | None:
        place = queue_queries.place_of(db, job)
        return place and _what_holds(place.lane, nodes.read_live(db, database).coverage)

    return database.read(read)


def _lane_of(record: Record) -> Lane:
    return Lane(
        LaneKind.SCHEDULES, record["queue"], record["task"], hosts=hosts.placement_of(record)
    )


def _what_holds(lane: Lane, coverage: Coverage) -> str | None:
    obstacles = coverage.obstacles(lane)
    if Obstacle.PAUSED in obstacles:
        return f"its queue {lane.queue} is paused"
    if Obstacle.MAINTENANCE in obstacles:
        return "its host is in maintenance"
    if Obstacle.NO_HOST in obstacles:
        return f"no node is alive on {hosts.in_words(lane.hosts)}"
    return None


def _record(view: ScheduleView) -> Record:
    row, pulse = view.row, view.pulse
    return _planned(row.name, row.plan, row.origin) | {
        "task": row.task_name,
        "status": view.status,
        "next_run": iso(view.next_run),
        "last_run": iso(view.last_run),
        "last_end": iso(row.last_end),
        "last_success": iso(row.last_success),
        "last_job": row.last_job,
        "job": view.running and view.running.job,
        "changed": iso(row.changed),
        "heartbeat": iso(pulse and pulse.at),
        "note": pulse and pulse.note,
        "progress": pulse and progress(pulse.done, pulse.total),
        "reason": view.reason,
        "failures": row.failures,
    }
