"""Hosts, and their maintenance."""

from starlette.responses import Response

from fusee.admin.listings import hosts
from fusee.admin.operations import host_changes, maintenance
from fusee.errors import UsageError
from fusee.web.api import shapes
from fusee.web.api.operations import Operation, body_of
from fusee.web.replies import as_json
from fusee.web.security import changes
from fusee.web.site import Call


def _list(call: Call) -> Response:
    return as_json(hosts.listed(call.database))


def _periods(call: Call) -> Response:
    return as_json(hosts.in_maintenance(call.database))


def _pause(call: Call) -> Response:
    wanted = body_of(call, shapes.NewMaintenance)
    if wanted.duration is not None and wanted.until is not None:
        raise UsageError("Both for and until were given; give one of them.")
    maintenance.pause(call.database, wanted.host, wanted.until or wanted.duration)
    return _periods(call)


def _resume(call: Call) -> Response:
    maintenance.resume(call.database, body_of(call, shapes.OneOrAllHosts).host)
    return _periods(call)


def _rename(call: Call) -> Response:
    changes.require_commands(call, "move commands to another host")
    new = body_of(call, shapes.NewName).name
    return as_json(host_changes.rename(call.database, call.name, new))


def _retire(call: Call) -> Response:
    return as_json(host_changes.retire(call.database, call.name))


_PERIODS = list[shapes.Maintenance]

OPERATIONS = [
    Operation("GET", "/api/hosts", _list, "List hosts", response=list[shapes.Host]),
    Operation(
        "POST",
        "/api/hosts/{name}/rename",
        _rename,
        "Give its work to another name; needs --allow-commands",
        response=shapes.RenamedHost,
        body=shapes.NewName,
    ),
    Operation(
        "POST",
        "/api/hosts/{name}/retire",
        _retire,
        "Forget it, and stop what only it could run",
        response=shapes.RetiredHost,
    ),
    Operation("GET", "/api/maintenance", _periods, "Where maintenance is on", response=_PERIODS),
    Operation(
        "POST",
        "/api/maintenance/begin",
        _pause,
        "Start nothing on one host, or on any",
        response=_PERIODS,
        body=shapes.NewMaintenance,
    ),
    Operation(
        "POST",
        "/api/maintenance/end",
        _resume,
        "End the maintenance of one host, or of all",
        response=_PERIODS,
        body=shapes.OneOrAllHosts,
    ),
]
