"""`fusee queues`."""

import click

from fusee.admin.listings import queues as admin
from fusee.admin.listings.records import Record
from fusee.cli import formats, output, tables
from fusee.cli.context import Context, pass_context


def _name(queue: Record) -> str:
    return f"{queue['name']} (paused)" if queue["paused"] else str(queue["name"])


def _wait(queue: Record) -> str | None:
    since = formats.relative(queue["waiting_since"])
    return since.removesuffix(" ago") if since else None


_QUEUE_COLUMNS: tables.Columns = {
    "QUEUE": _name,
    "READY": "ready",
    "RUNNING": "running",
    "SCHEDULED": "scheduled",
    "BLOCKED": "blocked",
    "DONE/1H": "done_last_hour",
    "FAILED/1H": "failed_last_hour",
    "WAIT": _wait,
}


@click.command()
@output.json_option
@pass_context
def queues(context: Context, as_json: bool) -> None:
    """Count each queue's jobs. WAIT is how long its first ready job has waited."""
    found = admin.listed(context.database())
    tables.listing(
        found, _QUEUE_COLUMNS, as_json=as_json, empty="No queue has had a job in the last hour."
    )
    for task in sorted({task for queue in found for task in queue["unknown_tasks"]}):
        why = context.command("why", task)
        output.warn(f"Jobs of {task} wait for a node that knows the task; see `{why}`.")
