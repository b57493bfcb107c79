"""Queues, nodes and locks."""

from starlette.responses import Response

from fusee.admin.listings import nodes, queues
from fusee.store.queries import trends
from fusee.store.tallies import MINUTE
from fusee.web.api.system import held_locks
from fusee.web.html import rendering
from fusee.web.site import Call


def queue_table(call: Call) -> Response:
    return rendering.page(
        call,
        "queues",
        queues=call.site.shared(queues.listed),
        hour=call.read(trends.by_queue, call.now - 60 * MINUTE),
        tasks=call.read(trends.busiest_tasks, 15),
    )


def node_table(call: Call) -> Response:
    return rendering.page(call, "nodes", nodes=nodes.listed(call.database))


def lock_table(call: Call) -> Response:
    return rendering.page(call, "locks", locks=call.site.shared(held_locks))
