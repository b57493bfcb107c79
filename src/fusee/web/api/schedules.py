"""Lists and switches schedules."""

from functools import partial
from typing import Any

from starlette.responses import Response

from fusee.admin.listings import browsing, schedules
from fusee.admin.listings.records import Record
from fusee.admin.operations import renaming, switches
from fusee.store import catalog
from fusee.store.queries import schedule_search
from fusee.store.queries.schedule_search import STATUSES
from fusee.web.api import shapes
from fusee.web.api.operations import PAGING, Operation, body_of, page_size, paged, text
from fusee.web.replies import as_json
from fusee.web.security import changes, masking
from fusee.web.site import Call


def described(call: Call, name: str) -> Record:
    """A schedule with its task's options and its "why", and with no secret."""
    record, task = schedules.get(call.database, name), call.read(catalog.find, name)
    options = masking.options((task.options if task else {}) | record["options"])
    sentences = call.explain(name)
    return record | {"command": options.get("command"), "options": options, "why": sentences}


def _list(call: Call) -> Response:
    names = call.read(schedule_search.matching, call.query.get("q", ""))
    after = call.query.get("after", "")
    status, limit = call.query.get("status"), page_size(call)
    found, more = browsing.find_schedules(call.database, names, status, limit, after)
    return paged(call, "/api/schedules", found, more)


def _show(call: Call) -> Response:
    return as_json(described(call, call.name))


def _switch(state: str, call: Call) -> Response:
    switches.switch(call.database, call.name, state)
    return _show(call)


def _trigger(call: Call) -> Response:
    changes.refuse_delivery_task(call.name)
    return as_json(switches.trigger(call.database, call.name))


def _edit(call: Call) -> Response:
    changes.edit(call, call.name, body_of(call, dict[str, Any]))
    if not schedules.exists(call.database, call.name):  # It is a command with no time.
        return as_json({"name": call.name})
    return _show(call)


def _add(call: Call) -> Response:
    changes.require_commands(call, "add a command")
    new = body_of(call, shapes.NewCommand)
    switches.add(call.database, new.name, new.options)
    return as_json({"name": new.name})


def _put(call: Call) -> Response:
    new = body_of(call, shapes.DataSchedule)
    changes.add_data_schedule(call, call.name, new.task, bytes(new.args), new.options, replace=True)
    return _show(call)


def _rename(call: Call) -> Response:
    new = body_of(call, shapes.Named).name
    renaming.rename(call.database, call.name, new)
    return as_json({"name": new})


def _remove(call: Call) -> Response:
    switches.remove(call.database, call.name)
    return as_json({"name": call.name})


_ALL, _ONE = "/api/schedules", "/api/schedules/{name}"
_FILTERS = {
    "q": text("Text in the name, the description or the command."),
    "status": {"type": "string", "enum": list(STATUSES)},
}
_SWITCHES = {
    "on": "Switch it on, and clear its error",
    "off": "Switch it off; a running job may finish",
    "stop": "Switch it off, and end a running job",
}

OPERATIONS = [
    Operation(
        "GET",
        _ALL,
        _list,
        "List schedules",
        response=list[shapes.ScheduleSummary],
        query=_FILTERS | PAGING,
    ),
    Operation(
        "POST",
        _ALL,
        _add,
        "Add a command; needs --allow-commands",
        response=shapes.Named,
        body=shapes.NewCommand,
    ),
    Operation(
        "GET", _ONE, _show, "A schedule, and why it did or did not run", response=shapes.Schedule
    ),
    Operation(
        "PATCH",
        _ONE,
        _edit,
        "Edit it, and give it as GET does",
        response=shapes.Named,
        body=shapes.Edits,
    ),
    Operation(
        "PUT",
        _ONE,
        _put,
        "Add or replace a data schedule, which calls a task with arguments",
        response=shapes.Schedule,
        body=shapes.DataSchedule,
    ),
    Operation(
        "DELETE", _ONE, _remove, "Remove a data schedule or a stored command", response=shapes.Named
    ),
    Operation(
        "POST",
        f"{_ONE}/rename",
        _rename,
        "Give it another name, and keep its history",
        response=shapes.Named,
        body=shapes.Named,
    ),
    Operation("POST", f"{_ONE}/trigger", _trigger, "Run it now", response=shapes.Triggered),
    *(
        Operation(
            "POST", f"{_ONE}/{state}", partial(_switch, state), summary, response=shapes.Schedule
        )
        for state, summary in _SWITCHES.items()
    ),
]
