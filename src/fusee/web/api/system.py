"""Queues, resources, nodes, locks, health, the report and metrics."""

import msgspec
from starlette.responses import Response

from fusee.admin.explain import health, report
from fusee.admin.listings import locks, nodes, queues, resources
from fusee.admin.listings.records import Record
from fusee.errors import DatabaseError
from fusee.model.text.passwords import without_passwords
from fusee.model.text.variables import without_values
from fusee.store.database import Database
from fusee.timing.since import parse_since
from fusee.web.api import shapes
from fusee.web.api.operations import Operation, body_of, text
from fusee.web.replies import as_json
from fusee.web.site import Call


def held_locks(database: Database) -> list[Record]:
    found = [*locks.cluster(database), *locks.local()]
    return [lock | {"command": without_values(lock["command"] or "")} for lock in found]


def _queues(call: Call) -> Response:
    return as_json(queues.listed(call.database))


def _pause(call: Call) -> Response:
    queues.pause(call.database, call.name)
    return as_json({"name": call.name, "paused": True})


def _resume(call: Call) -> Response:
    queues.resume(call.database, call.name)
    return as_json({"name": call.name, "paused": False})


def _resources(call: Call) -> Response:
    return as_json(resources.listed(call.database))


def _resource(call: Call) -> Response:
    return as_json(resources.get(call.database, call.name))


def _change_resource(call: Call) -> Response:
    values = msgspec.to_builtins(body_of(call, shapes.ResourceChange))
    reset = values.pop("reset")
    return as_json(resources.change(call.database, call.name, values, reset=reset))


def _nodes(call: Call) -> Response:
    return as_json(nodes.listed(call.database))


def _locks(call: Call) -> Response:
    return as_json(held_locks(call.database))


def _health(call: Call) -> Response:
    return as_json(health.check(call.database).to_data())


def _report(call: Call) -> Response:
    since = parse_since(call.query.get("since") or report.DEFAULT_PERIOD)
    return as_json(report.make(call.database, since, host=call.query.get("host") or None))


def _alive(call: Call) -> Response:
    """Anyone may ask, so it costs next to nothing and gives no reason."""
    try:
        call.database.check_readable()
    except DatabaseError:
        return as_json({"ok": False, "error": "The database is out of reach."}, 503)
    return as_json({"ok": True})


def _metrics(call: Call) -> Response:
    from fusee.contrib import metrics

    page = without_passwords(call.site.shared(metrics.render))
    return Response(page, media_type=metrics.CONTENT_TYPE)


OPERATIONS = [
    Operation("GET", "/api/queues", _queues, "List queues", response=list[shapes.Queue]),
    Operation(
        "POST",
        "/api/queues/{name}/pause",
        _pause,
        "Start no more of a queue's jobs",
        response=shapes.Switched,
    ),
    Operation(
        "POST", "/api/queues/{name}/resume", _resume, "Let a queue go on", response=shapes.Switched
    ),
    Operation(
        "GET", "/api/resources", _resources, "List resources", response=list[shapes.Resource]
    ),
    Operation("GET", "/api/resources/{name}", _resource, "One resource", response=shapes.Resource),
    Operation(
        "PATCH",
        "/api/resources/{name}",
        _change_resource,
        "Change a resource's limit or rate, until it is reset",
        response=shapes.Resource,
        body=shapes.ResourceChange,
    ),
    Operation("GET", "/api/nodes", _nodes, "List nodes", response=list[shapes.Node]),
    Operation(
        "GET", "/api/locks", _locks, "List the locks that are held", response=list[shapes.Lock]
    ),
    Operation("GET", "/api/health", _health, "What `fusee health` says", response=shapes.Health),
    Operation(
        "GET",
        "/api/report",
        _report,
        "What `fusee report` says",
        response=shapes.Report,
        query={
            "since": text("When the period begins: so long ago, or a time. By default 24h."),
            "host": text("Only what ran on this host."),
        },
    ),
    Operation("GET", "/metrics", _metrics, "Prometheus metrics", response=str),
    Operation(
        "GET", "/healthz", _alive, "Whether this server reaches its database", response=shapes.Alive
    ),
]
