import json
import os
import time

from asgiref.sync import sync_to_async
from django.db import connection

import fusee
from fusee.contrib.django import app
from fusee.system.files import tickets
from shop.models import Order, Ticket

try:
    from django import tasks as framework
except ImportError:
    import django_tasks as framework

task = framework.task

tickets.FOR_THREADS, tickets._LASTING_FOR_THREADS = 4, 1

if os.environ.get("QUERY_AT_IMPORT"):
    Order.objects.count()


@task
def add(a, b=0):
    return a + b


@task(queue_name="mail", priority=5)
async def count():
    return await Order.objects.acount()


@task
def leave(code):
    raise SystemExit(code)


@task
def nap():
    fusee.current().sleep("nap", "1h")


@task
def parse(text):
    return json.loads(text)


@task(takes_context=True, retry=fusee.Fixed(0, retries=2), unique=True)
def flaky(context, succeeds_at):
    if context.attempt < succeeds_at:
        raise ValueError(f"attempt {context.attempt}\nValueError: not this line")
    return [context.attempt, len(context.task_result.errors)]


@task(timeout="200ms")
def hangs():
    time.sleep(100)


def _break_connection():
    Order.objects.count()
    connection.connection.close()
    Order.objects.count()


@task
def breaks_its_connection():
    _break_connection()


@task
async def breaks_the_async_connection():
    await sync_to_async(_break_connection)()


@task(threaded=True)
def breaks_a_thread_s_connection():
    _break_connection()


def _connections_to_the_server():
    Order.objects.count()
    time.sleep(0.3)  # so that the jobs overlap
    with connection.cursor() as cursor:
        cursor.execute(_CONNECTIONS[connection.vendor])
        return cursor.fetchone()[0]


_CONNECTIONS = {
    "postgresql": "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()",
    "mysql": "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE()",
    "sqlite": "SELECT 0",
}
crowd = app.task(name="crowd", threaded=True, retry=0)(_connections_to_the_server)


@app.task(retry=0)
async def async_crowd():
    return await sync_to_async(_connections_to_the_server)()


@app.task
def total(order: int) -> int:
    return Order.objects.get(pk=order).total


@app.task(retry=0)
def repeat(order: int, raw: bool) -> None:
    if raw:
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO shop_order (id, total) VALUES (%s, 0)", [order])
    Order.objects.create(pk=order)


@app.schedule(cron="0 3 * * *")
def nightly():
    return Order.objects.count()


@app.action(Order, "double")
def double(order):
    order.total *= 2
    order.save()


@app.action(Ticket, "close")
async def close(ticket):
    await ticket.adelete()
