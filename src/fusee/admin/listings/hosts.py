"""The hosts of an app, what runs on each, and which are in maintenance."""

from collections import defaultdict

from fusee.admin.listings import nodes
from fusee.admin.listings.records import Record, iso
from fusee.model.nodes import hosts
from fusee.model.nodes.hosts import EVERY_HOST, Placement
from fusee.model.nodes.maintenance import OPEN_END, Period
from fusee.store import catalog
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.hosts import known_hosts, maintenance
from fusee.store.hosts.known_hosts import KnownHost
from fusee.store.queries import live_nodes, problem_queries, queue_queries
from fusee.timing.moments import DAY

ALIVE, MAINTENANCE, DOWN = "alive", "maintenance", "down"
_JOBS_SHOWN = 20


def period_record(period: Period) -> Record:
    """`until` is None if a person has to end it."""
    ends = None if period.ends == OPEN_END else period.ends
    return {"since": iso(period.began), "until": iso(ends)}


def in_maintenance(database: Database) -> list[Record]:
    """The periods that are on, each with its `host`. That is None for the one of all hosts."""
    current = database.read(lambda db: maintenance.read(db, database.app, db.now())).current
    return [
        {"host": None if host == EVERY_HOST else host, **period_record(period)}
        for host, period in sorted(current.items())
    ]


def listed(database: Database) -> list[Record]:
    """Those that have a node, work of their own or maintenance, or had a node in the last day.

    `schedules` and `commands` name what `hosts` places there, and leave out what may run anywhere.
    """
    return database.read(lambda db: _records(db, database))


def _records(db: Session, database: Database) -> list[Record]:
    app, live = database.app, nodes.read_live(db, database)
    schedules, commands = problem_queries.schedules_by_placement(db, app), _commands(db, app)
    ready: dict[Placement, int] = defaultdict(int)
    for backlog in queue_queries.backlogs(db, app):
        ready[backlog.lane.hosts] += backlog.jobs
    placements = [placement for placement in {*schedules, *commands, *ready} if placement]
    alive = [node for node in live.nodes if not live_nodes.has_lost_lease(db, node, live.now)]
    nodes_by_host = defaultdict(list)
    for node in alive:
        nodes_by_host[node.settings.host].append(node)
    jobs_by_node = defaultdict(list)
    for job in queue_queries.running_jobs(db, app):
        jobs_by_node[job.node].append(job)

    records = []
    awaited = {*problem_queries.schedules_by_placement(db, app, only_active=True), *ready}
    for known in _with_awaited(known_hosts.listed(db, app), awaited):
        own_nodes, own = nodes_by_host[known.name], list(filter(known.host.matches, placements))
        period = live.coverage.maintenance.period_of(known.name)
        is_paused = live.coverage.maintenance.is_on(period)
        has_own_period = known.name in live.coverage.maintenance.current
        if not (own_nodes or own or has_own_period or known.seen > live.now - DAY):
            continue
        jobs = [job for node in own_nodes for job in jobs_by_node[node.id]]
        state = ALIVE if own_nodes else DOWN
        records.append(
            {
                "name": known.name,
                "state": MAINTENANCE if is_paused else state,
                "labels": known.labels,
                "former_names": known.former_names,
                "nodes": [node.id for node in own_nodes],
                "seen": iso(max([known.seen, *(node.renewed for node in own_nodes)])),
                "maintenance": period_record(period) if period and is_paused else None,
                "running": len(jobs),
                "running_jobs": [
                    {"id": job.id, "task": job.task, "started": iso(job.started)}
                    for job in jobs[:_JOBS_SHOWN]
                ],
                "ready": sum(ready.get(placement, 0) for placement in own),
                "schedules": sorted(name for one in own for name in schedules.get(one, ())),
                "commands": sorted(name for one in own for name in commands.get(one, ())),
            }
        )
    return records


def _commands(db: Session, app: str) -> dict[Placement, list[str]]:
    """Those that have no schedule."""
    found = defaultdict(list)
    for task, _ in catalog.unscheduled(db, app):
        found[hosts.placement_of(task.options)].append(task.name)
    return found


def _with_awaited(known: dict[str, KnownHost], placements: set[Placement]) -> list[KnownHost]:
    """Work may name a host that has never had a node, as after an import or by a slip."""
    answered = {name for one in known.values() for name in one.host.names}
    awaited = set(filter(None, map(hosts.sole_name, placements))) - answered
    return sorted([*known.values(), *(KnownHost(name, [], [], seen=0) for name in awaited)])
