"""Says what keeps every job of a task from starting, and how to end that."""

from collections.abc import Iterator, Mapping
from typing import Any, assert_never

from fusee.admin.explain.context import Context
from fusee.admin.listings import nodes
from fusee.errors import suggest
from fusee.model import options as opts
from fusee.model.declarations.targets import is_delivery_task
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.nodes import hosts
from fusee.model.nodes.coverage import Obstacle
from fusee.model.nodes.hosts import EVERY_HOST
from fusee.model.nodes.maintenance import OPEN_END
from fusee.store import fleet
from fusee.store.hosts import known_hosts
from fusee.store.queries import problem_queries


def of_task(context: Context, task: str, own: Mapping[str, Any] | None = None) -> Iterator[str]:
    """For a job that has no lane yet. Its `own` options go on top of its task's."""
    spec = context.task(task)
    options = opts.merged(spec.options if spec else {}, opts.merged(own or {}))
    lane = Lane(
        LaneKind.FUNCTIONS, str(opts.get(options, "queue")), hosts=hosts.placement_of(options)
    )
    return of_lane(context, task, lane)


def of_lane(context: Context, task: str, lane: Lane) -> Iterator[str]:
    if is_delivery_task(task) and context.nodes:
        # Nodes do not publish these tasks, so all that is known is that one has set the job aside.
        if lane.task is not None:
            yield "A node has found its address missing from its settings. It waits for another."
        return
    obstacles = context.coverage.obstacles(lane._replace(task=task))
    for obstacle in obstacles:
        yield _describe(context, obstacle, task, lane)
    if Obstacle.NO_NODE in obstacles or Obstacle.UNSERVED_QUEUE in obstacles:
        # The node that the user starts next would meet these.
        if context.task(task) is None and not is_delivery_task(task):
            yield _unknown_task(context, task, lane.queue)
        elif _is_stored(context, task) and nodes.why_untrusted(context.database):
            yield _untrusted_command(context, lane.queue)


def _describe(context: Context, obstacle: Obstacle, task: str, lane: Lane) -> str:
    queue = lane.queue
    match obstacle:
        case Obstacle.MAINTENANCE:
            return _maintenance(context, lane._replace(task=task))
        case Obstacle.NO_HOST:
            return _no_host(context, lane.hosts)
        case Obstacle.PAUSED:
            paused = context.read(lambda db: fleet.paused_since(db, context.app))
            span = context.span(paused.get(queue, context.now))
            resume = context.command("resume", queue)
            return f"The queue {queue} has been paused for {span}. {resume} ends that."
        case Obstacle.NO_NODE:
            where = f" It must be on {hosts.in_words(lane.hosts)}." if lane.hosts else ""
            return f"No node is alive, so nothing runs. {context.command('run')} starts one.{where}"
        case Obstacle.UNSERVED_QUEUE:
            start = context.command("run", "--queues", queue)
            where = f" on {hosts.in_words(lane.hosts)}" if lane.hosts else ""
            return f"No live node{where} serves the queue {queue}. {start} starts one that does."
        case Obstacle.UNKNOWN_TASK:
            if _is_stored(context, task):
                return _untrusted_command(context, queue)
            return _unknown_task(context, task, queue)
        case Obstacle.UNFIT_ARGUMENTS:
            return (
                f"No live node's code for {task} accepts these arguments, so the job waits for a "
                "node with other code. Deploy the release that enqueued it, or cancel the job."
            )
    assert_never(obstacle)


def _maintenance(context: Context, lane: Lane) -> str:
    period, current = context.coverage.maintenance_of(lane), context.coverage.maintenance.current
    assert period is not None
    name = hosts.sole_name(lane.hosts)
    if EVERY_HOST not in current and name in current:
        subject, resume = f"The host {name}", context.command("resume", "--all", "--host", name)
    else:
        subject, resume = "Every host that could run it", context.command("resume", "--all")
    ending = "" if period.ends == OPEN_END else f" It ends {context.at(period.ends)}."
    return (
        f"{subject} has been in maintenance for {context.span(period.began)}, so nothing starts "
        f"there.{ending} {resume} ends it now."
    )


def _no_host(context: Context, placement: hosts.Placement) -> str:
    known = context.read(lambda db: known_hosts.listed(db, context.app))
    name = hosts.sole_name(placement)
    if name in known:
        rename = context.command("hosts", "rename", name, "NEW")
        return (
            f"It runs only on {name}, where no node has been alive for "
            f"{context.span(known[name].seen)}. Start one there. If the host has a new name, use "
            f"{rename}; if it is gone for good, {context.command('hosts', 'retire', name)}."
        )
    names = [name for one in known.values() for name in one.host.names]
    return (
        f"It runs only on {hosts.in_words(placement)}, and no live node has such a host or label."
        f"{suggest(name, names) if name else ''} {context.command('hosts')} lists them."
    )


def _is_stored(context: Context, task: str) -> bool:
    return context.read(lambda db: problem_queries.is_stored_command(db, context.app, task))


def _untrusted_command(context: Context, queue: str) -> str:
    start = context.command("run", "--allow-stored-commands")
    if cause := nodes.why_untrusted(context.database):
        return (
            f"No node trusts this command, since {cause}. If you trust them all, start the node "
            f"with {start}."
        )
    return f"No node that serves the queue {queue} trusts stored commands. {start} starts one."


def _unknown_task(context: Context, task: str, queue: str) -> str:
    if any(task in node.tasks for node in context.coverage.nodes):
        start = context.command("run", "--queues", queue)
        return (
            f"The live nodes that know {task} do not serve the queue {queue}. {start}, with their "
            "app, starts one that does."
        )
    if context.declared.task(task):
        return (
            f"The app declares {task}, but no live node knows it. Restart or reload a node, with "
            "this app."
        )
    cancel = context.command("cancel", "--task", task)
    return (
        f"No live node knows a task {task!r}.{context.suggest_task(task)} Its jobs wait for a "
        f"node that does; {cancel} drops them."
    )
