"""`fusee queues`."""

import click

from fusee.admin.listings import queues as admin
from fusee.admin.listings.records import Record
from fusee.cli import formats, output, tables
from fusee.cli.context import Context, pass_context
from fusee.model.jobs.lanes import ALERTS_QUEUE


def _is_worth_a_row(queue: Record) -> bool:
    """The queue of Fusee's own deliveries is, only while any of them waits or has failed."""
    counts = ("ready", "scheduled", "blocked", "failed_last_hour")
    return queue["name"] != ALERTS_QUEUE or any(queue[count] for count in counts)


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
    found = [queue for queue in admin.listed(context.database()) if _is_worth_a_row(queue)]
    tables.listing(
        found, _QUEUE_COLUMNS, as_json=as_json, empty="No queue has had a job in the last hour."
    )
    for task in sorted({task for queue in found for task in queue["unknown_tasks"]}):
        why = context.command("why", task)
        output.warn(f"Jobs of {task} wait for a node that knows the task; see `{why}`.")
