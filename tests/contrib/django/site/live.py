"""A producer beside a running node, as a web process is."""

import contextlib
import time

import django

django.setup()

from django.db import transaction  # noqa: E402
from shop import tasks  # noqa: E402
from shop.models import Order  # noqa: E402

import fusee  # noqa: E402
from fusee.contrib.django import app  # noqa: E402


def finished(result):
    with contextlib.suppress(fusee.JobFailed):
        app.job(result.id).result("30s")
    result.refresh()
    return result


with contextlib.suppress(KeyError), transaction.atomic():
    tasks.total.enqueue(Order.objects.create().pk)
    tasks.add.enqueue(1)
    raise KeyError
assert app.jobs() == []

with transaction.atomic():
    result = tasks.count.enqueue()
    result.refresh()
    job = tasks.total.using(retry=0).enqueue(50)
    time.sleep(0.1)  # room for a node to go wrong
    assert (result.status, app.jobs()) == ("READY", [])
    Order.objects.create(pk=50, total=9)
assert (finished(result).return_value, job.result("30s")) == (1, 9)
assert result.worker_ids[0].startswith("node-")

crowd = [*tasks.crowd.enqueue_many([{}] * 10), *tasks.async_crowd.enqueue_many([{}] * 10)]
assert max(job.result("30s") for job in crowd) < 14  # four tickets, the node's own, and ours

for breaks in (
    tasks.breaks_its_connection,
    tasks.breaks_the_async_connection,
    tasks.breaks_a_thread_s_connection,
):
    assert finished(breaks.enqueue()).status == "FAILED"
    assert tasks.total.using(retry=0).enqueue(50).result("30s") == 9
    assert finished(tasks.count.enqueue()).return_value == 1
tasks.crowd.enqueue().result("30s")

assert "timed out" in finished(tasks.hangs.enqueue()).errors[0].traceback
assert finished(tasks.flaky.enqueue(2)).return_value == [2, 1]

from django.test import Client  # noqa: E402

assert app.job(Client().get("/buy").text).result("30s") == 7
