"""Says what keeps every job of a task from starting, and how to end that."""

from collections.abc import Iterator
from typing import assert_never

from fusee.admin.explain.context import Context
from fusee.admin.listings import nodes
from fusee.model import options as opts
from fusee.model.declarations.targets import is_delivery_task
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.nodes.coverage import Obstacle
from fusee.store import fleet
from fusee.store.queries import problem_queries


def of_task(context: Context, task: str, queue: str | None = None) -> Iterator[str]:
    """For a job that has no lane yet. Without a queue, it goes to its task's."""
    spec = context.task(task)
    queue = queue or opts.get(spec.options if spec else {}, "queue")
    return of_lane(context, task, Lane(LaneKind.FUNCTIONS, str(queue)))


def of_lane(context: Context, task: str, lane: Lane) -> Iterator[str]:
    if is_delivery_task(task) and context.nodes:
        # Nodes do not publish these tasks, so all that is known is that one has set the job aside.
        if lane.task is not None:
            yield "A node has found its address missing from its settings. It waits for another."
        return
    obstacles = context.coverage.obstacles(lane._replace(task=task))
    for obstacle in obstacles:
        yield _describe(context, obstacle, task, lane.queue)
    if Obstacle.NO_NODE in obstacles or Obstacle.UNSERVED_QUEUE in obstacles:
        # The node that the user starts next would meet these.
        if context.task(task) is None and not is_delivery_task(task):
            yield _unknown_task(context, task, lane.queue)
        elif _is_stored(context, task) and nodes.why_untrusted(context.database):
            yield _untrusted_command(context, lane.queue)


def _describe(context: Context, obstacle: Obstacle, task: str, queue: str) -> str:
    match obstacle:
        case Obstacle.PAUSED:
            paused = context.read(lambda db: fleet.paused_since(db, context.app))
            span = context.span(paused.get(queue, context.now))
            resume = context.command("resume", queue)
            return f"The queue {queue} has been paused for {span}. {resume} ends that."
        case Obstacle.NO_NODE:
            return f"No node is alive, so nothing runs. {context.command('run')} starts one."
        case Obstacle.UNSERVED_QUEUE:
            start = context.command("run", "--queues", queue)
            return f"No live node serves the queue {queue}. {start} starts one that does."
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
    if context.declared_task(task):
        return (
            f"The app declares {task}, but no live node knows it. Restart or reload a node, with "
            "this app."
        )
    cancel = context.command("cancel", "--task", task)
    return (
        f"No live node knows a task {task!r}.{context.suggest_task(task)} Its jobs wait for a "
        f"node that does; {cancel} drops them."
    )
