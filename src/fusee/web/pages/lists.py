"""Queues, hosts, locks, and who changed what."""

from starlette.responses import Response

from fusee.admin.listings import changes, hosts, nodes, queues
from fusee.store.queries import trends
from fusee.store.tallies import MINUTE
from fusee.web.api.system import held_locks
from fusee.web.html import rendering
from fusee.web.site import Call

_PAGE_SIZE = 50


def queue_table(call: Call) -> Response:
    return rendering.page(
        call,
        "queues",
        queues=call.site.shared(queues.listed),
        hour=call.read(trends.by_queue, call.now - 60 * MINUTE),
        tasks=call.read(trends.busiest_tasks, 15),
    )


def node_table(call: Call) -> Response:
    return rendering.page(
        call, "nodes", nodes=nodes.listed(call.database), hosts=call.site.shared(hosts.listed)
    )


def lock_table(call: Call) -> Response:
    return rendering.page(call, "locks", locks=call.site.shared(held_locks))


def change_table(call: Call) -> Response:
    before = call.number("before", default=0, low=0, high=999_999_999) or None
    found = changes.listed(call.database, _PAGE_SIZE + 1, call.query.get("name"), before)
    more = found[_PAGE_SIZE - 1]["id"] if found[_PAGE_SIZE:] else None
    return rendering.page(call, "changes", changes=found[:_PAGE_SIZE], more=more)
