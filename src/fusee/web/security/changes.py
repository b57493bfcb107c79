"""What the web may add and change."""

from collections.abc import Iterable, Mapping
from typing import Any

from fusee.admin.listings import schedules
from fusee.admin.listings.records import Record
from fusee.admin.operations import data_schedules, switches
from fusee.admin.operations.enqueue import enqueue
from fusee.admin.operations.idempotency import enqueue_once
from fusee.errors import NotFound, UsageError, suggest
from fusee.model import options as opts
from fusee.model.actors import Interface
from fusee.model.declarations.handler import Handler
from fusee.model.declarations.targets import is_delivery_task
from fusee.store import catalog
from fusee.timing.typed import begins_with_year
from fusee.timing.wall_clock import parse_time
from fusee.web.replies import Refusal
from fusee.web.security.access import ENQUEUE
from fusee.web.site import Call

# What the web may set without --allow-commands.
HARMLESS = [name for name, option in opts.OPTIONS.items() if option.web_edit]
EDITABLE = opts.SCHEDULE | opts.LOOP | opts.JOB | opts.COMMAND


def require_commands(call: Call, what: str) -> None:
    if not call.site.allow_commands:
        raise Refusal(
            403,
            f"The web cannot {what}, since it could then run any program or send data anywhere. "
            "Use the command line, or start with `fusee web --allow-commands`.",
        )


def refuse_delivery_task(task: str) -> None:
    if is_delivery_task(task):
        raise Refusal(403, f"{task} delivers Fusee's own alerts and mail, and takes no other job.")


def known_task(call: Call, task: str) -> Handler | None:
    """Refuses a task that nobody has declared. Gives its code, if that is at hand."""
    refuse_delivery_task(opts.check_name(task, "task"))
    handler = call.site.handler(task)
    if handler is None and call.read(catalog.find, task) is None:
        names = [] if call.role == ENQUEUE else call.read(catalog.names)
        raise NotFound(
            f"There is no task {task!r}; a task is known once a node has declared it."
            + suggest(task, names)
        )
    return handler


def add_job(
    call: Call, task: str, args: str, options: Mapping[str, Any], key: str | None
) -> Record:
    """`key` is an idempotency key. The record has the job's `id`, and whether it was `created`."""
    database, handler = call.database, known_task(call, task)
    if key is None:
        made = enqueue(database, task, args, options, {task: handler} if handler else {})
    else:
        made = enqueue_once(database, key, task, args, options, handler)
    # A program's enqueues are the app's ordinary work, and would drown the record.
    if made["created"] and call.actor.interface is Interface.DASHBOARD:
        job = made["id"]
        database.change(lambda change: change.record(task, "enqueued", f"enqueued job {job}", job))
    return made


def _check_options(call: Call, options: Iterable[str]) -> None:
    for option in set(options).difference(HARMLESS):
        if option not in EDITABLE:
            raise opts.not_an_option(option, HARMLESS)
        require_commands(call, f"set {option}")


def add_data_schedule(
    call: Call,
    name: str,
    task: str,
    args: str | bytes,
    options: Mapping[str, Any],
    *,
    replace: bool,
) -> Record:
    handler = known_task(call, task)
    _check_options(call, options.keys() - {"enabled"})
    handlers = {task: handler} if handler else {}
    return data_schedules.add(
        call.database, name, task, args, options, replace=replace, handlers=handlers
    )


def edit(call: Call, name: str, values: Mapping[str, Any]) -> None:
    options = dict(values)
    next_run = options.pop("next_run", None)
    if not options and next_run is None:
        raise UsageError("Nothing was changed; give an option such as every, cron or next_run.")
    _check_options(call, options)
    if isinstance(next_run, str) and begins_with_year(next_run):
        next_run = parse_time(next_run, schedules.zone_of(call.database, name, options))
    switches.edit(call.database, name, options, next_run)
