"""Puts the routes together, checks each one's role, and turns errors into answers."""

import time
from collections.abc import Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from fusee.admin.operations.idempotency import KeyReused
from fusee.errors import DatabaseError, FuseeError, NotFound, UsageError
from fusee.model.actors import acting_as
from fusee.web.api import hosts, insight, jobs, openapi, schedules, system
from fusee.web.api.operations import Operation
from fusee.web.html import rendering
from fusee.web.pages import actions, bulk, enqueue, lists, overview, resources, tasks, timeline
from fusee.web.pages import jobs as job_pages
from fusee.web.pages import schedules as schedule_pages
from fusee.web.replies import Refusal, as_json, wants_json
from fusee.web.security import guard, sign_ins
from fusee.web.security.access import ADMIN, ENQUEUE, READ
from fusee.web.security.guard import Guard
from fusee.web.site import Call, Site

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {"fusee.css": "text/css", "fusee.js": "text/javascript", "icon.svg": "image/svg+xml"}
_STATUSES = ((NotFound, 404), (KeyReused, 409), (UsageError, 400), (DatabaseError, 503))
_LIMITS_OF_ROLE = {
    READ: "This token can only read.",
    ENQUEUE: "This token can only enqueue, and follow its own jobs at the url that it was given.",
}
_API = [
    *jobs.OPERATIONS,
    *schedules.OPERATIONS,
    *hosts.OPERATIONS,
    *system.OPERATIONS,
    *insight.OPERATIONS,
]


def _static(call: Call) -> Response:
    if call.name not in _MEDIA_TYPES:
        raise NotFound("There is no such file.")
    # Browsers may keep the file, since its address changes with each release.
    headers = {"cache-control": "private, max-age=86400"}
    content = (_STATIC / call.name).read_bytes()
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[call.name])


def _description(call: Call) -> Response:
    return as_json(openapi.document(_API, call.prefix))


# The routes that the OpenAPI description leaves out.
_UNDESCRIBED = [
    Operation("GET", "/", overview.page),
    Operation("GET", "/schedules", schedule_pages.table),
    # The name goes in the query, since it may be ".." or hold a slash.
    Operation("GET", "/schedule", schedule_pages.one),
    Operation("GET", "/schedule/edit", schedule_pages.form),
    Operation("GET", "/timeline", timeline.page),
    Operation("GET", "/jobs", job_pages.table),
    Operation("GET", "/jobs/{id}", job_pages.one),
    Operation("GET", "/confirm", bulk.question),
    Operation("GET", "/enqueue", enqueue.form),
    Operation("GET", "/failures", tasks.failure_table),
    Operation("GET", "/tasks", tasks.table),
    Operation("GET", "/task", tasks.one),
    Operation("GET", "/changes", lists.change_table),
    Operation("GET", "/queues", lists.queue_table),
    Operation("GET", "/resources", resources.table),
    Operation("GET", "/resource", resources.form),
    Operation("GET", "/nodes", lists.node_table),
    Operation("GET", "/locks", lists.lock_table),
    Operation("POST", "/schedule", actions.switch_schedule),
    Operation("POST", "/schedule/edit", actions.edit_schedule),
    Operation("POST", "/jobs", bulk.change),
    Operation("POST", "/enqueue", enqueue.submit),
    Operation("POST", "/jobs/{id}", actions.change_job),
    Operation("POST", "/nodes", actions.switch_maintenance),
    Operation("POST", "/signal", actions.send_signal),
    Operation("POST", "/resource", resources.change),
    Operation("POST", "/queues", actions.switch_queue),
    Operation("POST", "/sign-out", sign_ins.end, extra_role=READ),
    Operation("GET", "/static/{name}", _static),
    Operation("GET", "/api/openapi.json", _description, extra_role=ENQUEUE),
]


def first_segments() -> set[str]:
    """How the dashboard's own paths begin."""
    paths = [*(one.path for one in (*_API, *_UNDESCRIBED)), "/sign-in"]
    return {path.split("/")[1] for path in paths}


def application(site: Site) -> ASGIApp:
    # Where a name may hold a slash, the longer paths must be tried first.
    operations = sorted([*_API, *_UNDESCRIBED], key=lambda one: one.path.endswith("}"))
    routes = [
        Route(one.path.replace("{name}", "{name:path}"), _endpoint(site, one), methods=[one.method])
        for one in operations
    ]
    return Guard(Router(routes, redirect_slashes=False, default=_not_found), site.access)


def _endpoint(site: Site, operation: Operation) -> Callable[[Request], Response]:
    is_read = operation.method == "GET"
    # The guard gives no role only to a request for a public path.
    allowed = {None, ADMIN, operation.extra_role}
    if is_read:
        allowed.add(READ)

    def answer(request: Request) -> Response:
        began = time.perf_counter()
        try:
            call = Call(site, request)
            if call.role not in allowed:
                raise Refusal(403, _LIMITS_OF_ROLE[call.role or ""])
            if operation.handler is not _static:  # The page about a lost database needs its style.
                sign_ins.refuse_if_ended(call)
            with acting_as(call.actor):
                response = operation.handler(call)
        except Refusal as refusal:
            return _refused(request, refusal)
        except FuseeError as error:
            status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 503)
            return _refused(request, Refusal(status, str(error)))
        # A stream of enqueues must not keep the cache empty.
        if not is_read and operation.extra_role != ENQUEUE:
            site.clear_cache()
        response.headers["server-timing"] = f"app;dur={(time.perf_counter() - began) * 1000:.1f}"
        return response

    return answer


def _refused(request: Request, refusal: Refusal) -> Response:
    if wants_json(request) or refusal.status == 401:
        return guard.refused(request, refusal)
    return rendering.refusal(request, refusal)


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    refusal = Refusal(404, "There is nothing at this address.")
    await _refused(Request(scope), refusal)(scope, receive, send)
