"""Lists and switches schedules."""

from functools import partial
from typing import Any

from starlette.responses import Response

from fusee.admin.explain import why
from fusee.admin.listings import browsing, schedules
from fusee.admin.listings.records import Record
from fusee.admin.operations import switches
from fusee.store import catalog
from fusee.store.queries.schedule_search import STATUSES
from fusee.web import changes, masking
from fusee.web.api import shapes
from fusee.web.api.operations import MOST, PAGING, Operation, body_of, paged, text
from fusee.web.replies import as_json
from fusee.web.site import Call


def described(call: Call, name: str) -> Record:
    """A schedule with its task's options and its "why", and with no secret."""
    record, task = schedules.get(call.database, name), call.read(catalog.find, name)
    options = masking.options((task.options if task else {}) | record["options"])
    told = why.explain(call.database, name)
    return record | {"command": options.get("command"), "options": options, "why": told}


def _list(call: Call) -> Response:
    search, after = call.query.get("q", ""), call.query.get("after", "")
    status, limit = call.query.get("status"), call.number("limit", 100, 1, MOST)
    found, more = browsing.find_schedules(call.database, search, status, limit, after)
    return paged(call, "/api/schedules", found, more)


def _show(call: Call) -> Response:
    return as_json(described(call, call.name))


def _switch(wish: str, call: Call) -> Response:
    switches.switch(call.database, call.name, wish)
    return _show(call)


def _trigger(call: Call) -> Response:
    changes.refuse_courier(call.name)
    return as_json(switches.trigger(call.database, call.name))


def _edit(call: Call) -> Response:
    changes.edit(call, call.name, body_of(call, dict[str, Any]))
    if not schedules.exists(call.database, call.name):  # a command with no time
        return as_json({"name": call.name})
    return _show(call)


def _add(call: Call) -> Response:
    changes.require_commands(call, "add a command")
    new = body_of(call, shapes.NewCommand)
    switches.add(call.database, new.name, new.options)
    return as_json({"name": new.name})


def _remove(call: Call) -> Response:
    switches.remove(call.database, call.name)
    return as_json({"name": call.name})


_ALL, _ONE = "/api/schedules", "/api/schedules/{name}"
_FILTERS = {"q": text("Text in the name."), "status": {"type": "string", "enum": list(STATUSES)}}
_WISHES = {
    "on": "Switch it on, and clear its error",
    "off": "Switch it off; a running job may finish",
    "stop": "Switch it off, and end a running job",
}

OPERATIONS = [
    Operation(
        "GET", _ALL, _list, "List schedules", list[shapes.ScheduleSummary], query=_FILTERS | PAGING
    ),
    Operation(
        "POST", _ALL, _add, "Add a command; needs --allow-commands", shapes.Named, shapes.NewCommand
    ),
    Operation("GET", _ONE, _show, "A schedule, and why it did or did not run", shapes.Schedule),
    Operation("PATCH", _ONE, _edit, "Edit it, and give it as GET does", shapes.Named, shapes.Edits),
    Operation("DELETE", _ONE, _remove, "Remove a stored command", shapes.Named),
    Operation("POST", f"{_ONE}/trigger", _trigger, "Run it now", shapes.Triggered),
    *(
        Operation("POST", f"{_ONE}/{wish}", partial(_switch, wish), summary, shapes.Schedule)
        for wish, summary in _WISHES.items()
    ),
]
