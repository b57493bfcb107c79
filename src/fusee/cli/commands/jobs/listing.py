"""`fusee jobs` and `fusee show`."""

import json
from datetime import datetime
from typing import Any

import click

from fusee.admin.listings import jobs as admin
from fusee.admin.listings.records import Record
from fusee.cli import flags, formats, output, tables
from fusee.cli.context import Context, pass_context
from fusee.model.text.cleaning import counted
from fusee.store.queries.live_nodes import cut_off
from fusee.timing.durations import format_duration

filters = flags.together(
    flags.flag("state", "STATE", "scheduled, blocked, ready, running, done, failed or cancelled."),
    flags.flag("task", "NAME", "Of this task or schedule."),
    flags.flag("queue", "NAME", "In this queue."),
    flags.flag("host", "NAME", "Running or last run on this host, or waiting for it."),
    flags.since("Made, started or finished since then, or still running."),
    flags.switch("internal", "Fusee's own, which deliver alerts, pings and mail."),
    flags.switch("retrying", "Being retried: unfinished, after a failed attempt."),
    flags.flag(
        "search", "TEXT", "With this text in its task, command, arguments, result or error."
    ),
    click.option("--like", metavar="ID", type=int, help="With the same task and cause of error."),
)
_OUTPUT_LINES = 20


def filter_of(values: dict[str, Any]) -> admin.Filter:
    wanted = admin.Filter(**flags.given(values))
    return wanted._replace(state=wanted.state and wanted.state.lower())


def _when(job: Record) -> str | None:
    """When it finished, started or is due, whichever its state is about."""
    if job["finished"]:
        return formats.relative(job["finished"])
    return formats.relative(job["started"] if job["state"] == "running" else job["due"])


def _took(found: Record) -> str | None:
    if not (found["started"] and found["finished"]):
        return None
    start, end = (datetime.fromisoformat(found[key]) for key in ("started", "finished"))
    return format_duration(max(0.0, (end - start).total_seconds()))


def _cut_off(job: Record) -> str | None:
    return cut_off(job["id"]) if job["cut_off"] else None


def _details(job: Record) -> list[str] | None:
    args = job["args"]
    if args and not isinstance(args, str):  # Long arguments come as text that was cut.
        args = json.dumps(args, ensure_ascii=False)
    lines = (formats.shorten(args or None, 60), _cut_off(job), formats.shorten(job["error"]))
    return [line for line in lines if line] or None


_COLUMNS: tables.Columns = {
    "ID": "id",
    "TASK": "task",
    "STATE": "state",
    "TRIES": "attempts",
    "WHEN": _when,
    "HOST": "host",
    "DETAILS": _details,
}


@click.command()
@filters
@click.option(
    "-n", "--limit", metavar="N", type=click.IntRange(0), default=50, help="Default: 50; 0 for all."
)
@click.option(
    "--offset", metavar="N", type=click.IntRange(0), default=0, help="Leave out the first N."
)
@output.json_option
@pass_context
def jobs(context: Context, /, limit: int, offset: int, as_json: bool, **values: Any) -> None:
    """List jobs, newest first. Waiting ones of one --state come in their order."""
    wanted = filter_of(values)
    # One job more than the limit shows whether any were left out.
    found = admin.listed(context.database(), wanted, limit + 1 if limit else None, offset)
    empty = "No job matches." if any(wanted) or offset else "There are no jobs."
    tables.listing(found[: limit or None], _COLUMNS, as_json=as_json, empty=empty)
    if 0 < limit < len(found):
        output.warn(f"There are more than {limit:,}; raise --limit, or give 0 to list all.")


@click.command()
@click.argument("job", metavar="ID", type=int)
@output.json_option
@pass_context
def show(context: Context, job: int, as_json: bool) -> None:
    """Show one job: its arguments, result, steps and attempts."""
    found = admin.get(context.database(), job)
    if as_json:
        output.print_json(found)
        return
    history = found["history"]
    needs = [f"{need['id']} (done)" if need["done"] else str(need["id"]) for need in found["needs"]]
    output.fields(
        {
            "Job": job,
            "Task": found["task"],
            "State": found["state"],
            "Warning": _cut_off(found),
            "Wait reason": found["wait_reason"],
            "End reason": found["end_reason"],
            "Replaced by": found["replaced_by"],
            "Queue": f"{found['queue']}, priority {found['priority']}",
            "Host": found["host"],
            "Arguments": _json(found["args"]) if found["args"] else None,
            "Meta": _json(found["meta"]) if found["meta"] else None,
            "Needs": formats.shorten(", ".join(needs) or None, 500),
            "Parent": found["parent"],
            "Waits for": _wait(found["waiting_for"]),
            "Created": formats.moment(found["created"]),
            "Due": None
            if found["finished"] or found["waiting_for"]
            else formats.moment(found["due"]),
            "Finished": formats.moment(found["finished"]),
            "Result": None if found["result"] is None else _json(found["result"]),
            "Error": found["error"],
        }
    )
    if found["steps"]:
        output.say()
        tables.table(found["steps"], _STEP_COLUMNS)
        if earlier := found["step_count"] - len(found["steps"]):
            output.say(f"These follow {earlier:,} earlier steps.")
    if found["children"]:
        output.say()
        tables.table(found["children"], _CHILD_COLUMNS)
    if history:
        output.say()
        tables.table(history, _ATTEMPT_COLUMNS)
        _show_output(context, job, history[-1])


def _wait(wait: Record | None) -> str | None:
    if wait is None:
        return None
    parts = [f"the signal {name}" for name in wait["signals"]]
    if wait["children"]:
        parts.append(counted(len(wait["children"]), "unfinished job"))
    until = f", until {formats.moment(wait['until'])}" if wait["until"] else ""
    return f"{' or '.join(parts) or 'the end of its sleep'}{until}"


def _step_details(step: Record) -> str | None:
    if step["status"] == "waiting" and step["until"]:
        return f"until {formats.moment(step['until'])}"
    if step["result"] is not None:
        return formats.shorten(json.dumps(step["result"], ensure_ascii=False), 60)
    return formats.shorten(step["error"])


_STEP_COLUMNS: tables.Columns = {
    "STEP": "name",
    "KIND": "kind",
    "STATUS": "status",
    "STARTED": lambda step: formats.relative(step["started"]),
    "TOOK": _took,
    "DETAILS": _step_details,
}
_CHILD_COLUMNS: tables.Columns = {
    "CHILD": "id",
    "STEP": "step",
    "TASK": "task",
    "STATE": "state",
    "TOOK": _took,
    "DETAILS": lambda child: formats.shorten(child["error"]),
}


def _show_output(context: Context, job: int, attempt: Record) -> None:
    lines = attempt["output"].splitlines()
    if not lines:
        return
    heading = f"Output of attempt {attempt['number']}"
    if len(lines) > _OUTPUT_LINES:
        heading += f", last {_OUTPUT_LINES} lines; `{context.command('logs', job)}` has all"
    output.say(f"\n{heading}:")
    output.say("\n".join(lines[-_OUTPUT_LINES:]))


def _json(data: object) -> str:
    line = json.dumps(data, ensure_ascii=False)
    return line if len(line) < 70 else json.dumps(data, ensure_ascii=False, indent=2)


def _attempt_details(attempt: Record) -> list[str] | None:
    beat = formats.heartbeat(attempt)
    lines = (formats.shorten(attempt["error"]), beat and f"heartbeat {beat}")
    return [line for line in lines if line] or None


_ATTEMPT_COLUMNS: tables.Columns = {
    "ATTEMPT": "number",
    "STATE": "outcome",
    "STARTED": lambda attempt: formats.relative(attempt["started"]),
    "TOOK": _took,
    "HOST": "host",
    "NODE": "node",
    "EXIT": "exit_code",
    "DETAILS": _attempt_details,
}
