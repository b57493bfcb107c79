"""Resources as records, and changing one while nodes run."""

from collections.abc import Mapping
from typing import Any

from fusee.admin.listings.records import Record, iso
from fusee.errors import NotFound, UsageError, suggest
from fusee.model import options as opts
from fusee.model.declarations.tasks import RESOURCE_OPTIONS, Declarations
from fusee.model.jobs.gates import parsed_rate
from fusee.model.jobs.resources import Resource
from fusee.store import resources
from fusee.store.database import Database
from fusee.store.jobs.change import Change
from fusee.store.queries import resource_queries
from fusee.store.queries.resource_queries import NAMED, Standing
from fusee.store.resource_lines import User
from fusee.store.resources import ResourceRow
from fusee.store.schedules import declarations
from fusee.timing.durations import format_duration, seconds

_LIVE_LIMIT = opts.whole_number(0, 1_000_000)  # With 0, no job that uses it starts.


def listed(database: Database, declared: Declarations | None = None) -> list[Record]:
    """By name. `declared` adds those of an app that no node has run yet.

    `running` and `waiting` count jobs, and `holders` and `waiters` name the first twenty of each.
    """
    if declared:
        _introduce(database, declared)
    found = database.read(lambda db: resource_queries.standings(db, database.app))
    return [_record(standing) for standing in found.values()]


def get(database: Database, name: str) -> Record:
    by_name = {record["name"]: record for record in listed(database)}
    if name not in by_name:
        hint = suggest(name, list(by_name)) or " `fusee resources set NAME --new` makes one."
        raise NotFound(f"There is no resource named {name!r}.{hint}")
    return by_name[name]


def change(
    database: Database,
    name: str,
    values: Mapping[str, Any],
    *,
    reset: bool = False,
    create: bool = False,
    declared: Declarations | None = None,
) -> Record:
    """Sets its `limit` or `rate` on all nodes, until a `reset`, whatever is deployed meanwhile.

    None lifts one. `reset` first goes back to what is declared. Without `create`, a name that
    nothing declares or uses is refused.
    """
    opts.check_name(name, "The resource's name")
    edits = _parsed(values)
    if not (edits or reset):
        raise UsageError("Nothing to change; give a limit or a rate, or ask for a reset.")
    if declared:
        _introduce(database, declared)
    before = None if create else get(database, name)

    def apply(change: Change) -> None:
        declarations.lock_app(change)
        row = resources.read(change.db, change.app).get(name, ResourceRow(name, {}, {}))
        row = row._replace(edits=edits if reset else row.edits | edits)
        resources.save_edits(change.db, change.app, row)
        change.version = True
        numbers = in_words(row.over()) if row.edits else "what is declared"
        change.note("", "resource", f"resource {name} set to {numbers}")

    database.change(apply)
    found = [record for record in listed(database) if record["name"] == name]
    if found:
        return found[0]
    # It was made by hand, nothing uses it, and the reset has removed it.
    return (before or {"name": name}) | {"limit": None, "rate": None, "edited": []}


def _parsed(values: Mapping[str, Any]) -> dict[str, Any]:
    edits = opts.parse({**values, "limit": None}, RESOURCE_OPTIONS)
    if values.get("limit") is not None:
        edits["limit"] = _LIVE_LIMIT.parse(values["limit"], "limit")
    return opts.only(edits, values)


def _introduce(database: Database, declared: Declarations) -> None:
    stored = database.read(lambda db: resources.read(db, database.app))
    if new := [
        one for one in declared.resources if not (one.name in stored and stored[one.name].declared)
    ]:

        def store(change: Change) -> None:
            declarations.lock_app(change)
            change.version |= resources.declare(change.db, change.app, new)

        database.change(store, audited=False)


def rate_text(rate: str | None) -> str | None:
    """As a person would write it: `100/m` for `100/60s`."""
    if rate is None:
        return None
    count, period = parsed_rate(rate)
    length = format_duration(period)
    if seconds(length) != period:  # The short form was rounded.
        return rate
    return f"{count}/{length[1:] if length in ('1s', '1m', '1h', '1d') else length}"


def in_words(resource: Resource) -> str:
    limit = "no limit" if resource.limit is None else f"limit {resource.limit:,}"
    return f"{limit}, rate {rate_text(resource.rate)}" if resource.rate else limit


def _record(standing: Standing) -> Record:
    resource, row, use = standing.resource, standing.row, standing.rate_use
    is_rate_spent = resource.rate and use and use.starts >= parsed_rate(resource.rate)[0]
    return {
        "name": resource.name,
        "limit": resource.limit,
        "rate": rate_text(resource.rate),
        "declared_limit": row.declared.get("limit"),
        "declared_rate": rate_text(row.declared.get("rate")),
        "edited": sorted(row.edits),  # the numbers that an operator has set
        "group": standing.is_group,
        "unknown": resource.is_unknown,
        "tasks": standing.tasks,
        "running": len(standing.holders),
        "waiting": standing.waiting,
        "recent_starts": use.starts if use else None,
        "next_start": iso(use.first_expiry) if use and is_rate_spent else None,
        "holders": list(map(_job, standing.holders[:NAMED])),
        "waiters": list(map(_job, standing.first_waiters)),
    }


def _job(user: User) -> Record:
    return {"job": user.id, "task": user.task, "since": iso(user.since)}
