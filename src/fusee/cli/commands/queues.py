"""`fusee queues`, `pause`, `resume` and `nodes`."""

import click

from fusee.admin.listings import nodes as admin_nodes
from fusee.admin.listings import queues as admin
from fusee.admin.listings.records import Record
from fusee.cli import output
from fusee.cli.context import Context, pass_context
from fusee.errors import suggest
from fusee.model import options as opts


def _name(queue: Record) -> str:
    return f"{queue['name']}{' (paused)' * queue['paused']}"


_QUEUE_COLUMNS: output.Columns = {
    "QUEUE": _name,
    **{key.upper(): key for key in ("ready", "running", "scheduled", "blocked")},
    "DONE/1H": "done_last_hour",
    "FAILED/1H": "failed_last_hour",
    "WAIT": lambda one: (output.relative(one["waiting_since"]) or "").removesuffix(" ago") or None,
}
_NODE_COLUMNS: output.Columns = {
    "ID": "id",
    "STATE": lambda node: "alive" if node["alive"] else "dead",
    "HOST": "host",
    "PID": "pid",
    "STARTED": lambda node: output.relative(node["started"]),
    "SEEN": lambda node: output.relative(node["seen"]),
    "RUNNING": "running",
    "WORKERS": "workers",
    "QUEUES": lambda node: ",".join(node["queues"] or ["all"]),
}


@click.command()
@output.json_option
@pass_context
def queues(context: Context, as_json: bool) -> None:
    """Count each queue's jobs. WAIT is how long its first ready job has waited."""
    found = admin.listed(context.database())
    output.listing(found, _QUEUE_COLUMNS, as_json, "No queue has had a job in the last hour.")
    for task in sorted({task for queue in found for task in queue["unknown_tasks"]}):
        why = context.command("why", task)
        output.warn(f"Jobs of {task} wait for a node that knows the task; see `{why}`.")


@click.command()
@click.argument("queue", default=opts.default("queue"))
@pass_context
def pause(context: Context, queue: str) -> None:
    """Start no more jobs of a queue. Running ones finish."""
    database = context.database()
    known = admin.names(database)
    admin.pause(database, queue)
    context.changed(f"Paused the queue {queue}")
    if queue not in known:
        output.warn(f"Warning: no job or task uses that queue now.{suggest(queue, known)}")


@click.command()
@click.argument("queue", default=opts.default("queue"))
@pass_context
def resume(context: Context, queue: str) -> None:
    """Let a paused queue run again."""
    database = context.database()
    if queue in (paused := admin.paused(database)):
        admin.resume(database, queue)
        context.changed(f"Resumed the queue {queue}")
    else:
        others = f" These are: {', '.join(paused)}." if paused else ""
        output.say(f"The queue {queue} is not paused ({database.shown}).{others}")


@click.command()
@output.json_option
@pass_context
def nodes(context: Context, as_json: bool) -> None:
    """List the running daemons."""
    empty = f"No node is alive. Start one with `{context.command('run')}`."
    output.listing(admin_nodes.listed(context.database()), _NODE_COLUMNS, as_json, empty)
