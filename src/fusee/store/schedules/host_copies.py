"""Keeps each host's copy of a schedule with `each_host` in line with that template.

A copy's options come from its template alone. Its switch and what was observed are its own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.nodes.hosts import on_host
from fusee.model.schedules import each_host
from fusee.model.schedules.plans import ON, plan_of, switch_of
from fusee.store import catalog, fleet
from fusee.store.catalog import EACH_HOST, canonical
from fusee.store.hosts import known_hosts
from fusee.store.jobs import reviews
from fusee.store.jobs.change import Change
from fusee.store.schedules import declarations, firing, schedule_rows
from fusee.store.schedules.schedule_rows import TEMPLATES, ScheduleRow


class _Copy(NamedTuple):
    """A copy as it should be."""

    template: ScheduleRow
    host: str
    declared: str
    edits: str | None

    @property
    def name(self) -> str:
        return on_host(self.template.name, self.host)


def follows_template(copy: ScheduleRow) -> UsageError:
    return UsageError(
        f"{copy.name!r} is one host's copy of {copy.template!r}, and follows it. Edit or remove "
        f"that, or switch this copy off with `fusee off {copy.name}`."
    )


def update(change: Change) -> None:
    """Follows any change to the templates or the known hosts. The caller has locked the app.

    A host keeps its copies while it is away, but gets new ones only while it has a node. Many
    of the others may be containers that will never come back.
    """
    db, app = change.db, change.app
    templates = schedule_rows.select(db, "WHERE app = ? AND placement = ?", app, TEMPLATES)
    rest = "WHERE app = ? AND placement > 0 AND template IS NOT NULL"
    present = {row.name: row for row in schedule_rows.select(db, rest, app)}
    if not (templates or present):
        return
    known = known_hosts.listed(db, app)
    wanted = {copy.name: copy for copy in _wanted(templates, known)}
    may_return = {on_host(template.name, host) for template in templates for host in known}
    stale = [
        row.id
        for name, row in present.items()
        if name not in may_return or _is_stale(row, wanted.get(name))
    ]
    rows = schedule_rows.locked(db, stale)
    for row in rows:
        if row.name not in may_return and _has_runs_to_finish(change, row, templates):
            may_return.add(row.name)
            if not row.retired:
                declarations.put_to_rest(change, row, f"{row.template} no longer runs on each host")
        elif row.name not in may_return:
            _delete(change, row)
        elif row.name in wanted:
            _follow(change, row, wanted[row.name])
        else:
            _retire(change, row, templates)
    schedule_rows.save(db, [row for row in rows if row.name in may_return])
    here = {node.host.name for node in fleet.reaches(db, app).values()}
    new = [copy for name, copy in wanted.items() if name not in present and copy.host in here]
    added = _insert(change, new)
    changed = {row.name for row in rows} | added
    changed |= _save_tasks(change, [wanted[name] for name in wanted.keys() & {*present, *added}])
    reviews.rules_changed(change, changed)


def _wanted(
    templates: list[ScheduleRow], known: dict[str, known_hosts.KnownHost]
) -> Iterator[_Copy]:
    hosts = [one.host for one in known.values()]
    for template in [row for row in templates if not row.retired]:
        switch = {"enabled": None if template.switch == ON else False}
        declared = opts.merged(msgspec.json.decode(template.declared), switch)
        edits = msgspec.json.decode(template.edits or "{}")
        edits.pop("hosts", None)
        placement = template.plan.lane.hosts
        for host in [host.name for host in hosts if host.matches(placement)]:
            own_edits = canonical(each_host.options_on(host, edits)) if edits else None
            yield _Copy(template, host, canonical(each_host.options_on(host, declared)), own_edits)


def _is_stale(row: ScheduleRow, copy: _Copy | None) -> bool:
    if copy is None:
        return not row.retired
    return (row.retired, row.declared, row.edits) != (0, copy.declared, copy.edits)


def _follow(change: Change, row: ScheduleRow, copy: _Copy) -> None:
    before, was_active, now = row.plan, row.active, change.now
    if (row.declared, row.edits) != (copy.declared, copy.edits):
        if opts.get(before.options, "enabled") and copy.template.switch != ON and row.wish == ON:
            row.wish = None  # whoever switched the template off has spoken last
        row.declared, row.edits, row.zone = copy.declared, copy.edits, copy.template.zone
        row.changed, row.backoff = now, 0
    row.retired = 0
    if not (row.plan.options.get("reboot") and row.booted):
        row.booted = declarations.first_boot(row.plan.options, copy.template.origin, now)
    row.update_switch()
    if was_active != row.active:
        row.aim(now, after=row.changed)
    declarations.replan(change, row, before)


def _retire(change: Change, row: ScheduleRow, templates: list[ScheduleRow]) -> None:
    """It keeps its switch, since its node or its label may come back."""
    if any(template.name == row.template and template.retired for template in templates):
        declarations.put_to_rest(change, row, "no live node declares it")
    else:
        declarations.put_to_rest(change, row, f"its host no longer matches {row.template}")
        firing.withdraw_waiting(change, row, "its host no longer matches")


def _has_runs_to_finish(change: Change, row: ScheduleRow, templates: list[ScheduleRow]) -> bool:
    """After `each_host` is taken away, a node knows a copy's task only while its row is there."""
    if any(template.name == row.template for template in templates):
        return False  # It is its host that has gone.
    if not (row.template and catalog.find(change.db, change.app, row.template)):
        return False
    firing.withdraw_waiting(change, row, "its schedule no longer runs on its host")
    return bool(firing.unfinished(change, row))


def _delete(change: Change, row: ScheduleRow) -> None:
    """Its history stays, and a running job may finish."""
    firing.withdraw_waiting(change, row, "its schedule no longer runs on its host")
    change.db.execute("DELETE FROM fusee_schedule WHERE id = ?", row.id)
    change.db.execute("DELETE FROM fusee_task WHERE app = ? AND name = ?", change.app, row.name)


_NEW = (
    *("name", "template", "zone", "declared", "edits"),
    *("switch", "next_run", "booted", "hosts", "placement"),
)


def _insert(change: Change, copies: list[_Copy]) -> set[str]:
    """Returns their names. Whatever else has such a name keeps it."""
    db, app, now = change.db, change.app, change.now
    if not copies:
        return set()
    names = [copy.name for copy in copies]
    taken = set(
        db.column("SELECT name FROM fusee_schedule WHERE app = ? AND name IN ?", app, names)
    )
    taken.update(db.column("SELECT name FROM fusee_task WHERE app = ? AND name IN ?", app, names))
    rows = []
    for copy in copies:
        template = copy.template
        if copy.name in taken:
            detail = f"it does not run on {copy.host}, since the name {copy.name} is in use"
            change.note(template.name, "declared", detail)
            continue
        plan = plan_of(copy.declared, copy.edits, template.zone)
        switch = switch_of(plan.options, None)
        cursor = plan.next_after(copy.name, now) if switch == ON else None
        booted = declarations.first_boot(plan.options, template.origin, now)
        rows.append(
            (
                *(copy.name, template.name, template.zone, copy.declared, copy.edits),
                *(switch, cursor, booted, *schedule_rows.placement_columns(plan.options)),
            )
        )
    shared = {"app": app, "origin": EACH_HOST, "created": now, "changed": now, "aimed": now}
    db.insert("fusee_schedule", _NEW, rows, shared=shared)
    return set(names) - taken


def _save_tasks(change: Change, copies: list[_Copy]) -> set[str]:
    """For listings and rules. A node runs a copy from its own task of the template's name."""
    db, app = change.db, change.app
    tasks = {name: catalog.find(db, app, name) for name in {copy.template.name for copy in copies}}
    own = [
        each_host.task_on(copy.host, task) for copy in copies if (task := tasks[copy.template.name])
    ]
    return catalog.save(db, app, own, EACH_HOST)
