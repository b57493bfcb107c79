"""Writes an app's commands as TOML that imports to the same commands."""

from collections.abc import Mapping
from typing import Any

import msgspec

from fusee.admin.listings.resources import rate_text
from fusee.model import options as opts
from fusee.model.commands.repeating import ITEM_OF, put_together
from fusee.model.declarations import pipelines
from fusee.model.declarations.tasks import COMMAND, Declarations
from fusee.model.schedules.plans import NO_RETRY, ON, check_rule
from fusee.store import resources
from fusee.store.catalog import DECLARED, EACH_HOST, STORED
from fusee.store.database import Database
from fusee.store.schedules import stored_commands
from fusee.store.schedules.stored_commands import Entry
from fusee.timing.durations import format_duration, seconds

_ORDER = dict.fromkeys(
    ("description", "command", "steps", "always", *opts.SCHEDULE, "idle", *opts.JOB, *opts.COMMAND)
)


def export(database: Database, declared: Declarations) -> tuple[str, list[str]]:
    """The text, and a sentence for each schedule or command that it cannot hold."""
    import tomli_w

    declared_tasks = {task.name: task for task in declared.tasks}
    tables, of_steps, left_out = {}, {}, []
    declared_schedules = {spec.name: spec.options for spec in declared.schedules}
    entries = {
        name: Entry(task, DECLARED, None)
        for name, task in declared_tasks.items()
        if ITEM_OF not in task.options
    }
    entries |= database.read(lambda db: stored_commands.entries(db, database.app))
    for name, entry in sorted(entries.items()):
        if entry.is_retired and (entry.row or name not in declared_tasks):
            continue
        if entry.origin == EACH_HOST:
            continue
        if entry.task.pipeline:
            of_steps[name] = entry
        elif entry.task.kind != COMMAND:
            if entry.row or name in declared_schedules:
                left_out.append(f"{name} is left out: it is Python code.")
        elif entry.origin == STORED or "env" not in entry.task.options:
            tables[name] = _table(entry, declared_schedules.get(name, {}))
        elif name in declared_tasks:  # The database does not hold a declared command's variables.
            tables[name] = _table(
                entry._replace(task=declared_tasks[name]), declared_schedules.get(name, {})
            )
        else:
            left_out.append(f"{name} is left out: name the file that declares it with -A.")
    whole = _whole_pipelines(of_steps, set(tables))
    for name in sorted(of_steps.keys() - whole):
        left_out.append(f"{name} is left out: a step is left out, or has arguments or options.")
    document: dict[str, Any] = {}
    if declared.env_files:
        document["env_file"] = list(declared.env_files)
    if declared.notify:
        document["notify"] = declared.notify
    document |= {name: value for name, value in declared.mail._asdict().items() if value}
    if not declared.mail.report_mail:
        document.pop("timezone", None)
    if shared := _resources(database, declared):
        document["resources"] = shared
    if tables:
        document["commands"] = tables
    if whole:
        document["pipelines"] = {
            name: _table(of_steps[name], declared_schedules.get(name, {})) for name in sorted(whole)
        }
    return tomli_w.dumps(document), left_out


def _whole_pipelines(entries: dict[str, Entry], commands: set[str]) -> set[str]:
    """Those whose steps are all in the text too."""

    def is_whole(name: str) -> bool:
        pipeline = entries[name].task.pipeline if name in entries else None
        return pipeline is not None and all(
            step.args is None
            and not step.options
            and (step.task in commands or is_whole(step.task))
            for step in pipeline.steps
        )

    return set(filter(is_whole, entries))


def _resources(database: Database, declared: Declarations) -> dict[str, dict[str, Any]]:
    """As they are declared. One that an operator made has the numbers that they gave it."""
    rows = database.read(lambda db: resources.read(db, database.app))
    found = {
        name: (row._replace(edits={}) if row.declared else row).over() for name, row in rows.items()
    }
    found |= {resource.name: resource for resource in declared.resources}
    tables = {
        name: opts.merged({"limit": resource.limit or None, "rate": rate_text(resource.rate)})
        for name, resource in sorted(found.items())
    }
    return {name: table for name, table in tables.items() if table}


def _table(entry: Entry, unstored: Mapping[str, Any]) -> dict[str, Any]:
    """`unstored` is its schedule as declared, for one that no node has stored yet."""
    row, options = entry.row, dict(entry.task.options)
    if row:
        state = {"enabled": None if row.switch == ON else False}
        options = opts.merged(
            options, *map(msgspec.json.decode, (row.declared, row.edits or "{}")), state
        )
        if not options.get("reboot"):
            options = check_rule({"timezone": row.zone} | options)
    else:
        options |= unstored
    if (row or unstored or entry.task.pipeline) and options.get("retry") == NO_RETRY:
        del options["retry"]
    options = put_together(options, {}) | pipelines.as_options(entry.task.pipeline)
    return {name: _readable(name, options) for name in _ORDER if name in options}


def _readable(name: str, options: Mapping[str, Any]) -> Any:
    value = options[name]
    if opts.is_duration(name):
        text = format_duration(value)
        return text if seconds(text) == value else value  # The short form may have been rounded.
    if name in ("between", "unless_between"):
        windows = ["-".join(pair) for pair in value]
        return windows[0] if len(windows) == 1 else windows
    return value
